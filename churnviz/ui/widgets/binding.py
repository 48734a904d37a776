"""Stateless widgets, whose value is stored elsewhere, such as in the URL."""

from collections.abc import Callable
from typing import Any

import streamlit as st


def bind_value(key: str, value: Any, set_value: Callable[[Any], object]) -> dict[str, Any]:
    """Return arguments for a widget that displays `value` and passes user input to `set_value`."""
    st.session_state[key] = value
    return {"key": key, "on_change": lambda: set_value(st.session_state[key])}
