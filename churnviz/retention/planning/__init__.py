"""From a run and a scenario to a plan within a budget."""
