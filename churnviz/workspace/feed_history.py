"""Runs the feed checks against the workspace's previous run."""

from contextlib import suppress
from pathlib import Path

from churnviz.data.dataset import Dataset
from churnviz.data.feed.checks import check_feed
from churnviz.data.feed.report import FeedReport
from churnviz.errors import InputError
from churnviz.workspace.fingerprint import DatasetExport
from churnviz.workspace.registry import find_dataset_ids, list_run_directories, read_run_records
from churnviz.workspace.run import Run
from churnviz.workspace.runs import read_default_run
from churnviz.workspace.store import read_store


def check_workspace_feed(workspace: Path, data: Dataset, parent: Run | None = None) -> FeedReport:
    """Check `data` against its own past and the default run of its data set.

    Data that continues no data set, as after a change of all ids, is compared with that of
    `parent`, whose models score it, or else with the last one read from the same source.
    """
    for dataset_id in list_related_datasets(workspace, data, parent):
        with suppress(InputError):  # The data set has no run that is readable and not quarantined.
            previous, report = read_default_run(
                workspace, dataset_id, lambda run: (run.dataset(), run.manifest.feed)
            )
            return check_feed(data, previous, report)
    return check_feed(data)


def list_related_datasets(workspace: Path, data: Dataset, parent: Run | None) -> list[str]:
    if not list_run_directories(workspace):
        return []
    source = data.metadata.source
    with read_store(workspace) as store:
        export = DatasetExport.from_dataset(data)
        matching_ids = find_dataset_ids(store, workspace, export, data.metadata)
        same_source_ids = [
            record.dataset_id
            for record in reversed(read_run_records(store).values())
            if record.source and str(workspace.resolve() / record.source) == source
        ]
    parent_ids = [parent.dataset_id] if parent else []
    return list(dict.fromkeys([*matching_ids, *parent_ids, *same_source_ids]))
