import pytest

from churnviz.data.sensitive_columns import is_age_column

AGE_NAMES = [
    "age", "Customer_Age", "AgeBand", "age_group", "age_years", "age_in_years", "age_range",
    "age_at_signup", "driver_age", "account_holder_age", "age_of_customer", "SeniorCitizen", "dob",
    "date_of_birth", "birthdate", "birth_year", "yob", "year_born", "alter", "geburtsdatum", "edad",
]  # fmt: skip
OTHER_NAMES = [
    "usage", "average", "page_views", "mortgage", "agent", "account_age", "account_age_days",
    "handset_age", "age_of_account", "credit_history_age", "age_in_days", "seniority", "alternate",
]  # fmt: skip


@pytest.mark.parametrize("name", AGE_NAMES + OTHER_NAMES)
def test_age_of_a_person_is_told_from_other_ages(name):
    assert is_age_column(name) == (name in AGE_NAMES)
