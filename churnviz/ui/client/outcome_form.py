"""The form in which an editor records the outcome of a call."""

import time

import pandas as pd
import streamlit as st

from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.client_history import CampaignMembership
from churnviz.retention.campaigns.dispositions import STANDARD_OUTCOMES
from churnviz.retention.campaigns.imports import import_outcomes
from churnviz.ui.auth.access import get_user_name, is_editor
from churnviz.workspace.run import Run


def render_outcome_form(run: Run, client_id: str, membership: CampaignMembership) -> None:
    if not (membership.is_treated and is_editor()):
        return
    key = f"outcome:{membership.campaign_name}:{client_id}"
    form = st.expander("Record an outcome").form(key, clear_on_submit=True, border=False)
    values = {
        "outcome": form.selectbox("Outcome", STANDARD_OUTCOMES, None, key=f"{key}:outcome"),
        "agent": form.text_input("Agent", membership.agent or "", 80, key=f"{key}:agent").strip(),
        "note": form.text_input("Note", max_chars=500, key=f"{key}:note").strip(),
        "do_not_contact": form.checkbox("Asked not to be contacted again", key=f"{key}:opt_out"),
    }
    if not form.form_submit_button("Save outcome", type="primary"):
        return
    if not (values["outcome"] or values["do_not_contact"]):
        form.error("Choose an outcome.", icon=":material/error:")
        return
    row = {name: value for name, value in values.items() if value}
    rows = pd.DataFrame([{"client_id": client_id, "contacted_at": int(time.time()), **row}])
    campaign = records.find_campaign(run.workspace, membership.campaign_name)
    import_outcomes(run.workspace, campaign, rows, "the Client page", get_user_name())
    st.rerun()
