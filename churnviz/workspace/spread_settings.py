"""The user-configurable parameters of the spread tests."""

from dataclasses import asdict, dataclass

from churnviz.data.calendar import Calendar
from churnviz.errors import InputError

SETTING_RANGES = {
    "period_days": (1, 365),
    "min_strength": (1, 10_000),
    "draws": (20, 5_000),
    "seed": (0, 2**30),
}


@dataclass(frozen=True)
class SpreadSettings:
    period_days: int | None = None
    """By default 30, or less where the churn window or the history is short. Under a churn rule
    in months, the default is one calendar month, and the result's settings keep None."""
    kind: str | None = None
    """Count only links of this kind."""
    min_strength: int = 1
    """Count only contacts with this many link events."""
    draws: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in SETTING_RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                label = name.removesuffix("_days").replace("_", " ")
                raise InputError(f"The {label} must be from {low:,} to {high:,}, not {value:,}.")

    def describe_period(self) -> str:
        """Return the period of a result's settings as text."""
        days = self.period_days
        return (Calendar(days) if days else Calendar.from_months(1)).describe()

    def to_cli_options(self) -> list[str]:
        """Return the settings as options of `churnviz show network`."""
        return [
            f"--{name.removesuffix('_days').replace('_', '-')}={value}"
            for name, value in asdict(self).items()
            if value is not None
        ]
