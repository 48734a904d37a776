"""Column names from the headers of a flat table."""

import re

from churnviz.data.input_tables import to_snake_case


def to_column_name(header: str) -> str:
    """`MonthlyCharges` becomes `monthly_charges`, so that reasons can quote it as words."""
    return to_snake_case(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", header))


def split_header_words(header: str) -> list[str]:
    return to_column_name(header).split("_")
