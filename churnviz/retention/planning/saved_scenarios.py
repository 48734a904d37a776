"""Named scenarios in the workspace's store, each with its run and its results."""

import json
import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from churnviz.errors import InputError
from churnviz.retention.planning.scenario import Scenario
from churnviz.retention.presets import PRESETS, find_preset
from churnviz.workspace.actor import override_actor
from churnviz.workspace.audit import append_event
from churnviz.workspace.run import Run
from churnviz.workspace.store import read_store, write_store


@dataclass(frozen=True)
class SavedScenario:
    name: str
    run: str
    risk_source: str
    as_of: int
    author: str | None
    saved_at: str
    scenario: Scenario
    results: dict[str, Any]
    """The plan's summary at `saved_at`."""


def validate_scenario_name(workspace: Path, name: str) -> str | None:
    """Reject a blank or a preset's `name`. Return the saved name that it would replace."""
    if not name:
        raise InputError("Give the scenario a name.")
    if find_preset(name):
        raise InputError(f"'{name}' is the name of a preset. Choose another.")
    saved = _match_name(list_saved_scenarios(workspace), name)
    return saved.name if saved else None


def _match_name(scenarios: list[SavedScenario], name: str) -> SavedScenario | None:
    matches = (saved for saved in scenarios if saved.name.casefold() == name.strip().casefold())
    return min(matches, key=lambda saved: saved.name != name, default=None)


def save_scenario(
    run: Run,
    scenario: Scenario,
    results: dict[str, Any],
    author: str | None = None,
    replace: bool = False,
) -> None:
    run.require_approved()
    if existing := validate_scenario_name(run.workspace, scenario.name):
        scenario = scenario.copy_with(name=existing)  # SQLite ignores only the case of ASCII.
    metadata = (scenario.name, run.id, run.risk_source, run.manifest.as_of, author)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    try:
        with override_actor(author), write_store(run.workspace) as store:
            store.execute(
                f"{'REPLACE' if replace else 'INSERT'} INTO scenarios VALUES (?,?,?,?,?,?,?,?)",
                (*metadata, now, scenario.model_dump_json(), json.dumps(results, allow_nan=False)),
            )
            subject = f"scenario {scenario.name}"
            append_event(store, "changed" if existing else "created", subject, f"on run {run.id}")
    except sqlite3.IntegrityError:
        raise InputError(f"There is a scenario named '{scenario.name}' already.") from None


def list_saved_scenarios(workspace: Path) -> list[SavedScenario]:
    """Return the saved scenarios, oldest first."""
    with read_store(workspace) as store:
        rows = store.execute("SELECT * FROM scenarios ORDER BY rowid").fetchall()
    return [_parse_row(**row) for row in rows]


def _parse_row(scenario: str, results: str, **metadata: Any) -> SavedScenario:
    return SavedScenario(
        scenario=Scenario.model_validate_json(scenario), results=json.loads(results), **metadata
    )


def delete_scenario(workspace: Path, name: str) -> None:
    with write_store(workspace) as store:
        if store.execute("DELETE FROM scenarios WHERE name = ?", (name,)).rowcount:
            append_event(store, "deleted", f"scenario {name}")


def find_scenario(workspace: Path, name: str) -> Scenario:
    """Return the preset or saved scenario called `name`, ignoring case."""
    scenarios = list_saved_scenarios(workspace)
    # Format 1 let a saved scenario take a preset's displayed name, but never its key.
    if saved := _match_name(scenarios, name):
        return saved.scenario
    if preset := find_preset(name):
        return preset
    names = ", ".join([*PRESETS, *(saved.name for saved in scenarios)])
    raise InputError(f"There is no scenario '{name}' in {workspace}. Choose from: {names}.")
