from dataclasses import replace

import numpy as np

from churnviz.data.labels import get_exits
from churnviz.features.snapshot import build_feature_snapshot
from churnviz.features.spec import FeatureSpec, choose_feature_spec
from churnviz.features.timeline import Timeline
from churnviz.graph.snapshot import find_referral_kinds


def test_only_referrals_count_as_referrals():
    referrals = ["referral", "Referred by", "groupReferral", "staff_referrer"]
    others = ["preferred_number", "Preferred", "deferred", "call"]
    assert find_referral_kinds(referrals + others) == [0, 1, 2, 3]


def test_a_format_1_model_keeps_the_features_that_it_was_trained_with(small_run):
    def compute_values(kind, is_format_1=False):
        data = small_run.dataset()
        kinds = [name.replace("referral", kind) for name in data.metadata.link_kinds]
        data = replace(data, metadata=replace(data.metadata, link_kinds=kinds))
        spec = choose_feature_spec(data)
        if is_format_1:
            spec = FeatureSpec(**spec.model_dump(exclude={"referral_pattern"}))
        timeline = Timeline.from_dataset(data, spec)
        return build_feature_snapshot(data, timeline, get_exits(data), data.end, spec, 0).values

    as_referral, as_call = compute_values("referral"), compute_values("call")
    assert as_referral.shape != as_call.shape
    np.testing.assert_array_equal(compute_values("preferred_number"), as_call)
    np.testing.assert_array_equal(compute_values("preferred_number", is_format_1=True), as_referral)
