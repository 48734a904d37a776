"""CRM export, import of outcomes and campaigns, and campaign withdrawal."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from churnviz.retention.campaigns import crm, import_files, records
from churnviz.retention.campaigns.records import Campaign
from churnviz.ui.auth.access import check_editor, get_user_name, is_editor
from churnviz.ui.campaigns.draft_state import open_campaign
from churnviz.ui.campaigns.widgets import FILE_TYPES, render_action_button, upload_suppression_list
from churnviz.ui.shell.page import render_headline
from churnviz.ui.widgets.confirmation import request_confirmation
from churnviz.ui.widgets.downloads import render_download
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.export import list_attribute_columns
from churnviz.workspace.run import Run
from churnviz.workspace.table_files import MAX_SHEET_ROWS, serialize_tables

_DATE_ORDERS = {"Work it out": None, "Day first": True, "Month first": False}
_TEMPLATE = (
    "client_id,time,action,cost\nC1,2026-03-02,Manager outreach,300\nC2,2026-03-02,control,0\n"
)


def render_campaign_actions(run: Run, campaign: Campaign) -> None:
    for label, icon, permission, render_menu in (
        ("Export for the CRM", "download", "export client lists", _render_export),
        ("Add outcomes", "upload", "add outcomes", _render_outcomes_upload),
    ):
        menu = st.popover(
            label, icon=f":material/{icon}:", key=f"campaign:{icon}", on_change="rerun"
        )
        with menu:
            if menu.open and check_editor(permission):
                render_menu(run, campaign)
    if st.button(
        "Withdraw", icon=":material/undo:", disabled=campaign.is_partial or not is_editor()
    ):
        _confirm_withdrawal(run, campaign)


def render_import(run: Run) -> None:
    render_headline("Ran a campaign with a control group elsewhere? Measure it here.")
    if not check_editor("import campaigns"):
        return
    left, right = st.columns(2, gap="large")
    with right, st.card("The file"):
        st.markdown(
            "One row for each client who was assigned, whether reached or not.\n"
            "- `client_id` and `time`, which may differ between clients\n"
            "- `action`, with `control` for the hold-out. Name it as the Simulator does, and the "
            "result replaces the effect quoted there\n"
            "- `cost`, if you have it\n"
            "- `community`, only if whole groups were held out"
        )
        render_download("Template", lambda: _TEMPLATE, "campaign.csv", has_client_data=False)
    with left:
        name = st.text_input("Campaign name", key="campaign:import:name", max_chars=80)
        upload = st.file_uploader("Assignments", FILE_TYPES, key="campaign:import:file")
        date_order = st.selectbox("Dates such as 01/02/2026", _DATE_ORDERS)

        if not st.button("Import campaign", type="primary", disabled=not upload) or not upload:
            return
    name, file = name or upload.name.rpartition(".")[0], (upload.name, upload.getvalue())

    def import_file() -> None:
        campaign = import_files.import_campaign_file(
            run, name, file, get_user_name(), _DATE_ORDERS[date_order]
        )
        open_campaign(campaign.name, f"Imported {campaign.treated + campaign.held_out:,} clients.")

    consequence = (
        f"The members and arms in {escape_markdown(upload.name)} are frozen, and can never change."
    )
    request_confirmation(
        "Import", f"the campaign “{name}”", upload.file_id, consequence, import_file
    )


def _render_export(run: Run, campaign: Campaign) -> None:
    workspace, user = run.workspace, get_user_name()
    suppressed = upload_suppression_list(run, "campaign:export:suppress")
    extra_columns = []
    if columns := list_attribute_columns(run):
        extra_columns = st.multiselect(
            "Columns to add", columns, placeholder="Name, phone, owner, ..."
        )
    agent = None
    if campaign.capacity:
        agent = st.selectbox(
            "Worklist of", campaign.capacity.agents, None, placeholder="All agents"
        )
    export_contacts = partial(
        crm.build_contact_export, workspace, campaign, suppressed, extra_columns, agent
    )

    # The list is rebuilt on click, so consent is checked at download time.
    def build_file(build_export: Callable[[], crm.CrmExport], file_format: str) -> bytes:
        export = build_export()
        with crm.audit_export(
            workspace, records.find_campaign(workspace, campaign.name), export, user
        ):
            return serialize_tables(export.table, file_format)

    stem = "".join(character if character.isalnum() else "-" for character in campaign.name)
    for title, build_export, description in (
        ("List", export_contacts, f"**{export_contacts().summary}**, by the newest consent."),
        (
            "Hold-out",
            partial(crm.build_holdout_export, workspace, campaign),
            f"**{campaign.held_out:,} held out.** Do not contact them.",
        ),
    ):
        st.markdown(description)
        with st.container(horizontal=True):
            for file_format, label in (("csv", "CSV"), ("xlsx", "Excel")):
                if file_format == "csv" or campaign.treated <= MAX_SHEET_ROWS:
                    file_name = f"{stem}-{title.lower()}.{file_format}"
                    render_download(
                        f"{title} as {label}",
                        partial(build_file, build_export, file_format),
                        file_name,
                        subject=f"campaign {campaign.id}",
                    )


def _render_outcomes_upload(run: Run, campaign: Campaign) -> None:
    st.markdown(
        "A file with `client_id` and any of `outcome`, `agent`, `contacted_at`, `note`, `reached`, "
        "`accepted`, `cost` and `do_not_contact`. A client may have several rows."
    )
    upload = st.file_uploader("Outcomes", FILE_TYPES, key=f"campaign:outcomes:{campaign.id}")
    day_first = _DATE_ORDERS[st.selectbox("Call dates such as 01/02/2026", _DATE_ORDERS)]

    def record_outcomes() -> None:
        assert upload is not None
        file = upload.name, upload.getvalue()
        summary = import_files.import_outcomes_file(
            run.workspace, campaign, file, get_user_name(), day_first
        )
        st.session_state["campaign:upload"] = False
        open_campaign(campaign.name, f"Added {escape_markdown(summary)}.")

    render_action_button("Save outcomes", record_outcomes, type="primary", disabled=upload is None)


def _confirm_withdrawal(run: Run, campaign: Campaign) -> None:
    reason_key = f"campaign:reason:{campaign.id}"

    def withdraw_campaign() -> None:
        records.withdraw_campaign(
            run.workspace, campaign, get_user_name(), st.session_state[reason_key]
        )
        open_campaign(campaign.name, "Withdrawn.")

    request_confirmation(
        "Withdraw",
        f"the campaign “{campaign.name}”",
        str(campaign.id),
        "Only for a campaign that never went out, or a wrong import. It frees the clients, stays "
        "on record, and cannot be undone.",
        withdraw_campaign,
        lambda: st.text_input("Reason", key=reason_key, max_chars=200),
    )
