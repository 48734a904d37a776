"""Timestamps: int64 seconds since 1970 in UTC, regardless of the local time zone."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta

from churnviz.errors import InputError

DAY = 86_400
WEEK = 7 * DAY
NEVER = 2**61
"""Sentinel for an event that has not happened. Adding a delay to it cannot overflow."""
ALWAYS = -NEVER
"""Sentinel that precedes every timestamp."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_seconds(value: str | date) -> int:
    """Parse an ISO date or time. A `value` without an offset is UTC."""
    try:
        parsed = datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError(f"'{value}' is not a date. Write it as YYYY-MM-DD.") from None
    return int(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp())


def to_datetime(seconds: int) -> datetime:
    return (_EPOCH + timedelta(seconds=int(seconds))).replace(tzinfo=None)


def format_iso_date(seconds: int) -> str:
    return to_datetime(seconds).date().isoformat()


def format_iso_times(times: Iterable[int]) -> list[str]:
    return [to_datetime(seconds).isoformat() for seconds in times]


def format_date(seconds: int) -> str:
    """Format as "1 Mar 2024"."""
    timestamp = to_datetime(seconds)
    return f"{timestamp.day} {timestamp:%b %Y}"


def get_next_midnight(seconds: int) -> int:
    return (int(seconds) // DAY + 1) * DAY
