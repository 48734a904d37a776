"""Each client's annual margin under a scenario's settings."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from churnviz.retention.planning.portfolio import ClientPortfolio
from churnviz.retention.planning.scenario import LifetimeValueSettings
from churnviz.workspace.queries import value


@dataclass(frozen=True, eq=False)
class ClientMargins:
    yearly: np.ndarray
    measure: value.ValueMeasure

    @property
    def basis(self) -> value.ValueBasis:
        return self.measure.basis


@lru_cache(maxsize=4)
def list_value_bases(portfolio: ClientPortfolio) -> tuple[value.ValueBasis, ...]:
    return value.list_value_bases(vars(portfolio))


@lru_cache(maxsize=4)
def compute_margins(portfolio: ClientPortfolio, settings: LifetimeValueSettings) -> ClientMargins:
    measure = value.fit_value_measure(vars(portfolio), settings.basis, settings.rates)
    return ClientMargins(measure.compute_margins(vars(portfolio)), measure)
