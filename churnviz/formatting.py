"""Number and text formatting shared by pages, charts, the report and the CLI."""

import math
from collections.abc import Callable, Iterable

MISSING_TEXT = "–"
MINUS = "−"

Number = float | int | None


def format_count(value: Number) -> str:
    """Format as 12,345, or with one decimal below 10: 2.4."""
    if value is None or not math.isfinite(value):
        return MISSING_TEXT
    if 0 < value < 0.05:
        return "<0.1"
    return _normalize_sign(
        f"{value:.1f}".removesuffix(".0") if abs(value) < 10 else f"{value:,.0f}"
    )


def format_quantity(value: Number, noun: str, plural: str | None = None) -> str:
    """Format as "1 client" or "1,200 clients"."""
    text = format_count(value)
    return f"{text} {noun if text == '1' else plural or noun + 's'}"


def format_money(value: Number, currency: str = "") -> str:
    """Format as €4.50, CHF 12,400 or, if `currency` is unknown, 1.25M."""
    if value is None or not math.isfinite(value):
        return MISSING_TEXT
    digits = f"{value:.2f}".removesuffix(".00") if abs(value) < 10 else f"{value:,.0f}"
    for scale, suffix in ((1e6, "M"), (1e9, "B")):
        if abs(value) >= scale:
            digits = f"{value / scale:,.2f}{suffix}"
    return add_currency(_normalize_sign(digits), currency)


def format_exact_money(amount: float, currency: str = "") -> str:
    """Format a price or budget, which unlike an estimate is not rounded: €12.50."""
    digits = f"{amount:,.4f}".removesuffix("0").removesuffix("0").removesuffix(".00")
    return add_currency(digits, currency)


def add_currency(digits: str, currency: str) -> str:
    """Insert `currency` between the sign and the number in `digits`."""
    # The word joiner prevents a line break after the sign, which would hide a loss.
    sign = MINUS + "\u2060" * bool(currency) if digits.startswith(MINUS) else ""
    return sign + currency + "\u00a0" * currency[-1:].isalpha() + digits.lstrip(MINUS)


def format_percent(fraction: Number, decimals: int | None = None) -> str:
    """Format as 42% or 3.1%. Without `decimals`, a probability is never rounded to 0% or 100%."""
    if fraction is None or not math.isfinite(fraction):
        return MISSING_TEXT
    if decimals is None:
        if 0 < fraction < 0.0005:
            return "<0.1%"
        if 0.995 <= fraction < 1:
            return ">99%"
        decimals = 1 if 0 < abs(fraction) < 0.0995 else 0
    return _normalize_sign(f"{fraction:.{decimals}%}")


def format_exact_percent(fraction: float) -> str:
    """Format a setting, which unlike an estimate is not rounded: 12.5%."""
    return _normalize_sign(f"{100 * fraction:g}%")


def format_range(bounds: Iterable[Number], format_bound: Callable[[Number], str]) -> str:
    """Format as "3 to 8", or as "3 or more" if only the upper bound is None."""
    low, high = bounds
    if high is None:
        return MISSING_TEXT if low is None else f"{format_bound(low)} or more"
    return " to ".join(format_bound(bound).removesuffix(" points") for bound in (low, high))


def format_points(difference: Number) -> str:
    """Format a difference of fractions in percentage points: +1.8 points."""
    if difference is None or not math.isfinite(difference):
        return MISSING_TEXT
    return _normalize_sign(f"{100 * difference:+.1f}") + " points"


def format_ratio(ratio: Number) -> str:
    """Format as 2.4×."""
    if ratio is None or not math.isfinite(ratio):
        return MISSING_TEXT
    return _normalize_sign(f"{ratio:,.1f}×" if abs(ratio) < 20 else f"{ratio:,.0f}×")


def format_frequency(fraction: Number) -> str:
    """Format as "4 in 10", "14 in 100" or "3 in 1,000", with the smallest accurate denominator."""
    if fraction is None or not math.isfinite(fraction):
        return MISSING_TEXT
    if fraction <= 0 or fraction >= 1:
        return "0 in 10" if fraction <= 0 else "10 in 10"
    if fraction >= 0.995:
        return "over 99 in 100"
    for denominator, tolerance in ((10, 0.07), (100, 0.2), (1_000, 0.2), (10_000, 0.2)):
        numerator = round(fraction * denominator)
        if (
            0 < numerator < denominator
            and abs(numerator / denominator - fraction) <= tolerance * fraction
        ):
            return f"{numerator:,} in {denominator:,}"
    return f"1 in {1 / fraction:,.0f}"


def format_list(items: list[str]) -> str:
    """Format as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_column_label(name: str) -> str:
    """Format `annual_value` as "Annual value"."""
    text = name.replace("_", " ").strip()
    return text[:1].upper() + text[1:]


def _normalize_sign(text: str) -> str:
    is_zero = not any(digit in text for digit in "123456789")
    return text.lstrip("+-") if is_zero else text.replace("-", MINUS)


def truncate_label(label: str, max_length: int = 24) -> str:
    return label if len(label) <= max_length else label[: max_length - 1] + "…"
