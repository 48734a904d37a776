"""Small static tables."""

import pandas as pd
import streamlit as st

from churnviz.ui.widgets.markdown import escape_markdown


def render_text_table(table: pd.DataFrame, alt: str) -> None:
    """Render `table` literally: Streamlit parses each cell as Markdown."""
    render_markdown_table(table.map(escape_markdown).to_numpy().tolist(), list(table.columns), alt)


def render_markdown_table(rows: list[list[str]], labels: list[str], alt: str | None = None) -> None:
    st.table(pd.DataFrame(rows, columns=labels), border="horizontal", hide_index=True, alt=alt)
