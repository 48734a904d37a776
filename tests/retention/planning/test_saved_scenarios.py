"""The names of saved scenarios."""

import pytest

import churnviz
from churnviz.errors import InputError
from churnviz.retention.planning.saved_scenarios import (
    find_scenario,
    list_saved_scenarios,
    save_scenario,
)
from churnviz.retention.presets import BEST
from churnviz.workspace.store import write_store


def test_preset_names_are_reserved_but_a_stored_one_opens(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    for name in ("Best", "best within a budget", "The paper's rules"):
        with pytest.raises(InputError, match="name of a preset"):
            save_scenario(run, BEST.copy_with(name=name), {})
    save_scenario(run, BEST.copy_with(name="März", budget=1), {})
    save_scenario(run, BEST.copy_with(name="MÄRZ", budget=7), {}, replace=True)
    assert [saved.scenario.budget for saved in list_saved_scenarios(demo_workspace)] == [7]
    with write_store(demo_workspace) as store:
        store.execute("UPDATE scenarios SET name = ?", (BEST.name,))
    assert find_scenario(demo_workspace, BEST.name).budget == 7
    assert find_scenario(demo_workspace, "best") is BEST
