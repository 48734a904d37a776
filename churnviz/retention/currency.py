"""Format amounts in a data set's currency."""

from dataclasses import dataclass

from churnviz.formatting import MINUS, add_currency, format_exact_money, format_money


@dataclass(frozen=True)
class MoneyFormatter:
    currency: str

    def format_full(self, amount: float | None) -> str:
        """Format as €1,235 or CHF 4.50."""
        return format_money(amount, self.currency)

    def format_exact(self, amount: float) -> str:
        return format_exact_money(amount, self.currency)

    def format_short(self, amount: float | None) -> str:
        """Format as €12.3k: three significant digits, the precision of an estimate."""
        if amount is None or not 9_999.5 <= abs(amount) < 999_500:
            return self.format_full(
                amount if amount is None or abs(amount) < 1e4 else round(amount, -4)
            )
        digits = f"{MINUS if amount < 0 else ''}{abs(amount) / 1_000:.3g}k"
        return add_currency(digits, self.currency)

    @property
    def prefix(self) -> str:
        return add_currency("", self.currency)
