"""The drift of risks and features since an earlier run."""

from typing import Any

import streamlit as st

from churnviz.data.timestamps import format_date
from churnviz.formatting import format_percent, format_quantity
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.run_picker import list_approved_runs
from churnviz.ui.shell.url_state import bind_to_url, navigate_to
from churnviz.workspace.queries import monitoring
from churnviz.workspace.queries.monitoring import HIGH_DRIFT_PSI, MODERATE_DRIFT_PSI
from churnviz.workspace.run import Run

_DRIFT_ADVICE = (
    " Those that count time, or follow shocks and seasons, move by themselves. "
    "If others did, check the export and build again."
)

_get_drift = cache_per_run(monitoring.compute_drift)


def render_monitoring(run: Run) -> None:
    with st.card("Drift since an earlier run"):
        _render_drift(run, monitoring.select_earlier_runs(run, list_approved_runs()))
    if st.button("Track record", type="tertiary", icon=":material/history:"):
        navigate_to("trends", trends_tab="Track record")


def _render_drift(run: Run, previous_runs: list[Run]) -> None:
    if not previous_runs:
        st.markdown("There is no run of this data with an earlier date to compare with.")
        return
    by_date = {format_date(other.manifest.as_of): other for other in previous_runs}
    date = st.selectbox("Compare with the run of", by_date, width=260, **bind_to_url("baseline"))
    table = _get_drift(run, by_date[date])
    feature_rows, risk_rows = table[~table["is_risk"]], table[table["is_risk"]]
    table = table.assign(reading=table["stability"].map(_describe_drift))
    for row in risk_rows.itertuples():
        st.markdown(
            f"Mean risk went from {format_percent(row.before, 1)} to "
            f"{format_percent(row.now, 1)}, and its distribution reads "
            f"**{_describe_drift(row.stability).lower()}**."
        )
    shifted_count = int((feature_rows["stability"] >= HIGH_DRIFT_PSI).sum())
    st.markdown(
        f"{shifted_count:,} of {format_quantity(len(feature_rows), 'input')} shifted a lot."
        + _DRIFT_ADVICE * bool(shifted_count)
    )
    columns: dict[str, Any] = {
        "name": "Input",
        "reading": "Drift",
        "stability": st.column_config.NumberColumn(
            "Stability index",
            format="%.3f",
            help=f"The population stability index. Under {MODERATE_DRIFT_PSI} is steady; "
            f"over {HIGH_DRIFT_PSI} is a large shift.",
        ),
        "before": st.column_config.NumberColumn("Mean then", format="%,.3f"),
        "now": st.column_config.NumberColumn("Mean now", format="%,.3f"),
    }
    st.dataframe(
        table, column_order=list(columns), column_config=columns, hide_index=True, placeholder="–"
    )


def _describe_drift(stability: float) -> str:
    if stability < MODERATE_DRIFT_PSI:
        return "Steady"
    return "Shifted a little" if stability < HIGH_DRIFT_PSI else "Shifted a lot"
