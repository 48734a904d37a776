"""Axis ticks, and coordinates for the report's SVG charts."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class SvgAxis:
    ticks: list[float]
    format_tick: Callable[[float], str]
    start: float
    end: float
    """The coordinates of the first and the last tick."""

    def __call__(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return round(self.start + (value - low) / (high - low) * (self.end - self.start), 1)


@dataclass(frozen=True)
class SvgPlot:
    x: SvgAxis
    y: SvgAxis

    def format_points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        """Format the `points` attribute of an SVG polyline."""
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))


def compute_ticks(values: Sequence[float]) -> list[float]:
    """Return round numbers that span `values` and zero in about five steps."""
    low, high = min(0, *values), max(0, *values)
    raw_step = (high - low or 1) / 5
    unit = 10 ** math.floor(math.log10(raw_step))
    step = next(unit * digit for digit in (1, 2, 2.5, 5, 10) if unit * digit >= raw_step)
    first = math.floor(low / step)
    return [step * tick for tick in range(first, max(math.ceil(high / step), first + 1) + 1)]


def format_percent_tick(fraction: float) -> str:
    return f"{fraction * 100:g}%"
