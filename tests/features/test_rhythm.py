import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.features.rhythm import build_rhythm_features
from churnviz.features.spec import choose_feature_spec
from churnviz.features.timeline import Timeline
from tests.matrices import to_timestamp


def test_a_hand_worked_history():
    """With periods of 100 days, the first client's ages are 4, 3.98, 3.7, 1.2 and 0.2."""
    days = {"first": [0, 0, 2, 30, 280, 380], "second": [399]}
    rows = [(name, to_timestamp(day), 1) for name in days for day in days[name]]
    data = churnviz.load(
        {"transactions": pd.DataFrame(rows, columns=["client_id", "time", "amount"])},
        churn={"rule": "inactivity", "days": 100},
        as_of=to_timestamp(400).date(),
    )
    timeline = Timeline.from_dataset(data, choose_feature_spec(data))
    first, second = (
        build_rhythm_features(timeline, np.arange(2), data.rule.calendar, data.start)
        .to_frame()
        .to_dict("records")
    )

    ages = np.array([0.2, 1.2, 3.7, 3.98, 4])
    expected = {
        "episodes_0_1": np.exp2(-ages[:4] / 2.5).sum(),
        "episodes_2_2": np.exp2(-ages[:3] / 8).sum(),
        "active_span": 3.8,
        "lapsed_share": 1.5 / 4.3,
        "typical_gap": (1 + 2.5**2 + 0.28**2 + 0.02**2 + 0.5) / 4.3,
        "longer_gaps": 3,
        "lapsing_share": 1.5 / 4,
        "season": np.cos(2 * np.pi * (ages + 0.5) / 3.64).sum() / 7,
        "year_ago_share": 1 / 6,
        "from_start": 1,
    }
    assert {key: first[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert (second["from_start"], second["longer_gaps"]) == (0, 0)
    assert np.isnan(second["season"])
