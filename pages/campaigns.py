"""Campaigns page: draft a campaign with a holdout, and measure its effect."""

from churnviz.ui.campaigns import (
    draft_state,
    import_export,
    new_campaign,
    pooled_effects,
    realized_value,
    results,
)
from churnviz.ui.shell.page import render_tabs, start_page

run = start_page("Campaigns")
draft_state.render_pending_message()
views = {
    draft_state.RESULTS_TAB: results.render_results,
    "What works": pooled_effects.render_pooled_effects,
    "Realized value": realized_value.render_realized_value,
    draft_state.NEW_TAB: new_campaign.render_draft,
    "Import": import_export.render_import,
}
render_tabs(views, draft_state.TAB_KEY, run)
