"""Remove a run unless a campaign references it."""

from pathlib import Path

from churnviz.errors import DamagedRunError, InputError
from churnviz.formatting import format_list
from churnviz.retention.campaigns.records import list_dependent_campaigns
from churnviz.workspace.runs import open_run, remove_run


def remove_unused_run(workspace: Path, run_id: str) -> None:
    """Remove run `run_id`. A run that a campaign was made on is removed only if it is damaged."""
    if campaign_names := list_dependent_campaigns(workspace, run_id):
        try:
            open_run(workspace, run_id).verify()
        except DamagedRunError:
            pass
        else:
            raise InputError(
                f"Run {run_id} cannot be removed: {describe_dependents(campaign_names)}"
            )
    remove_run(workspace, run_id)


def describe_dependents(campaign_names: list[str]) -> str:
    """Return the clause that names the campaigns which prevent a run's removal."""
    return f"{format_list(campaign_names)} {'rests' if len(campaign_names) == 1 else 'rest'} on it."
