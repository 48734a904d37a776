"""The columns of `scores` that hold the risks over several months."""

from collections.abc import Collection

HORIZON_COLUMNS = {3: "risk_3m", 6: "risk_6m", 12: "risk_12m"}
"""By months. A run has only those that its history can check."""


def list_horizon_columns(columns: Collection[str]) -> list[str]:
    return [name for name in HORIZON_COLUMNS.values() if name in columns]


def build_horizon_expression(column: str, risk_column: str) -> str:
    """Return SQL for `column` with `risk_column` in the first period, then the served hazards."""
    return f"{risk_column} + (1 - {risk_column}) * ({column} - risk) / greatest(1 - risk, 1e-12)"
