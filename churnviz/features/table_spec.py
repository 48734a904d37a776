"""The columns of one of the user's tables that the models read."""

from pydantic import BaseModel

ACCOUNTS = "accounts"


class TableColumns(BaseModel):
    measures: list[str] = []
    levels: dict[str, list[str]] = {}
    """The common values of each category."""
    dates: dict[str, bool] = {}
    """For each date column, whether it is known in advance."""

    @property
    def column_names(self) -> list[str]:
        return [*self.measures, *self.levels, *self.dates]


class EventFeatureSpec(TableColumns):
    """A declared event table, or the snapshots."""

    name: str
    is_activity: bool
    is_snapshot: bool = False
    has_extended_features: bool = False
    """False in models that were stored before sums, extremes and ranks among peers were added."""
