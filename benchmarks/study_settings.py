"""What the light embedding settings lose against the paper's, in the summary grain's two graphs.

    python benchmarks/study_settings.py DATA [--settings FILE]

A logistic regression learns at two cut-offs and is evaluated at the next two, the last with labels.
"""

import argparse

import numpy as np
import pandas as pd

import churnviz
from churnviz.data.labels import build_examples, is_period_finished
from churnviz.data.splits import list_stored_cutoffs
from churnviz.learn.evaluation.metrics import BootstrapEvaluator, to_interval
from churnviz.study.cells import CellFeatureBuilder, StudyCell, StudyDesign
from churnviz.study.logistic import fit_logistic_regression
from churnviz.workspace.study import LIGHT_SETTINGS, PAPER_SETTINGS


def evaluate_settings(data, periods, cell, settings):
    extractor = CellFeatureBuilder(data, cell, StudyDesign(settings, (), seed=0))
    features = [
        extractor.build_features(cutoff, rows["node"].to_numpy())
        for cutoff, rows in periods.items()
    ]
    tables = [rows.assign(weight=1.0) for rows in periods.values()]
    train, test = pd.concat(tables[:2]), pd.concat(tables[2:])
    columns = (train[name].to_numpy() for name in ("label", "weight", "node"))
    model = fit_logistic_regression(np.vstack(features[:2]), *columns, seed=0)
    return BootstrapEvaluator(test).compute_metrics(
        model.decision_function(np.vstack(features[2:]))
    )["roc_auc"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a directory of tables")
    parser.add_argument("--settings", help="its churnviz.toml, if that lies elsewhere")
    options = parser.parse_args()
    data = churnviz.load(options.data, settings=options.settings)
    cutoffs = [cutoff for cutoff in list_stored_cutoffs(data) if is_period_finished(data, cutoff)][
        -4:
    ]
    periods = {cutoff: build_examples(data, cutoff) for cutoff in cutoffs}
    for dynamic in (False, True):
        cell = StudyCell("summary", augmented=True, dynamic=dynamic)
        light, paper = (
            evaluate_settings(data, periods, cell, settings)
            for settings in (LIGHT_SETTINGS, PAPER_SETTINGS)
        )
        gain = "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**dict(to_interval(light - paper)))
        print(f"{cell.name}: light {light[0]:.3f}, paper {paper[0]:.3f}, difference {gain}")


if __name__ == "__main__":
    main()
