"""Parameters of a simulated business."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from churnviz.data.timestamps import DAY, to_seconds
from churnviz.errors import InputError

FIRST_RUN_CLIENT_COUNT = 6_000
END_TIMESTAMP = to_seconds("2026-01-01")
"""The midnight at which the written data ends."""


@dataclass(frozen=True)
class Mechanisms:
    """Strengths of the churn mechanisms other than random exits. 0 disables a mechanism."""

    fading: float = 1.0
    """Multiplier of the rate of entering COOLING; 1 causes about half of all exits."""
    profile: float = 0.4
    """Standard deviation of log risk due to the profile: few products, or no contract."""
    shocks: float = 0.14
    """Added churn probability of a typical sensitive client in the 28 days after a shock."""
    spread: float = 0.2
    """Added churn probability in the 30 days after the exit of a referrer or only contact."""
    groups: float = 0.5
    """Standard deviation of log risk between circles."""
    hubs: float = 1.5
    """Relative increase in a hub's rates of cooling and random exit; 1 doubles them."""

    def __post_init__(self) -> None:
        if not all(0 <= strength < np.inf for strength in astuple(self)):
            raise InputError("A mechanism's strength must be a number of 0 or more.")

    def without_network(self) -> Self:
        """Return a copy with `spread`, `groups` and `hubs` disabled."""
        return replace(self, spread=0.0, groups=0.0, hubs=0.0)

    @classmethod
    def only(cls, **strengths: float) -> Self:
        """Disable all mechanisms except those in `strengths`, as in `only(spread=0.6)`."""
        return replace(cls(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), **strengths)


@dataclass(frozen=True, eq=False)
class Intervention:
    """Reduces churn probability for `days` days, from `start` days after the data's end."""

    client_ids: Sequence[str]
    cut: ArrayLike
    """Relative risk reduction: a scalar, or one value per client."""
    cause: Literal["all", "shock", "spread"] = "all"
    days: int = 30
    start: int = 0


@dataclass(frozen=True)
class SimulatedShock:
    day: int
    name: str
    kind: str
    size: float
    """Scales the effect: 1 is typical."""


@dataclass(frozen=True)
class BusinessSpec:
    name: str
    client_count: int
    day_count: int
    margin: float
    shocks: tuple[SimulatedShock, ...]

    def to_datetime(self, day: ArrayLike) -> np.ndarray:
        seconds = END_TIMESTAMP + (np.asarray(day, dtype=np.int64) - self.day_count) * DAY
        return seconds.astype("datetime64[s]")


BANK = BusinessSpec(
    "Demo bank",
    client_count=45_000,
    day_count=365,
    margin=600.0,
    shocks=(
        SimulatedShock(55, "February rate rise", "rate", 1.0),
        SimulatedShock(118, "Spring fee change", "fee", 0.75),
        SimulatedShock(181, "July rate rise", "rate", 1.25),
        SimulatedShock(216, "Deposit rule change", "regulation", 0.75),
        SimulatedShock(287, "October rate rise", "rate", 1.25),
        SimulatedShock(361, "December rate rise", "rate", 1.0),
    ),
)
FIRST_RUN_BANK = replace(
    BANK,
    day_count=731,
    shocks=(
        SimulatedShock(79, "March rate rise", "rate", 1.0),
        SimulatedShock(165, "Summer fee change", "fee", 0.75),
        SimulatedShock(254, "September rate rise", "rate", 1.25),
        SimulatedShock(325, "Mortgage rule change", "regulation", 0.75),
        *(replace(shock, day=shock.day + 366) for shock in BANK.shocks),
    ),
)
TELCO = BusinessSpec(
    "Demo telco",
    client_count=50_000,
    day_count=184,
    margin=220.0,
    shocks=(
        SimulatedShock(45, "August price rise", "price", 1.0),
        SimulatedShock(112, "Roaming fee change", "fee", 1.0),
        SimulatedShock(180, "December price rise", "price", 1.0),
    ),
)
BUSINESSES = {"bank": BANK, "telco": TELCO}


def create_rng(seed: int, name: str, *keys: int) -> np.random.Generator:
    """Create a generator that is independent of those with another `name` or other `keys`."""
    return np.random.default_rng([seed, int.from_bytes(name.encode()), *keys])
