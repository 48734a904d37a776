"""The sources of a run's risks, and the names of their columns in `scores` and `history`."""

from pydantic import BaseModel, Field

SERVED = "served"
"""The source of the plain `risk` column: the model that the build chose."""
EXTERNAL = "current"
"""The source of the scores that the team supplied from its own model."""
NAME_PATTERN = "^[a-z][a-z0-9_]*$"
"""A source's name is part of SQL identifiers and of file names."""


class ScoredModel(BaseModel, frozen=True):
    """A model whose risks a run stores beside the served ones, in the column `risk_<name>`."""

    name: str = Field(pattern=NAME_PATTERN)
    label: str
    is_selectable: bool
    """The run also has its `previous_risk_<name>`, `reasons_<name>` and `contributions`."""


FORMAT_1_MODELS = [
    ScoredModel(name="tgn", label="TGN", is_selectable=True),
    ScoredModel(name="lightgbm", label="LightGBM", is_selectable=False),
]
"""The models of a run whose manifest lists none."""


def get_source_column(column: str, source: str) -> str:
    """Return the name of the column, such as `risk` or `reasons`, that `source` fills."""
    return column if source == SERVED else f"{column}_{source}"
