"""The tables of docs/benchmarks.md on the papers' claims, from workspaces with a study.

python benchmarks/study_tables.py WORKSPACE [WORKSPACE ...]
"""

import sys

import churnviz
from churnviz.workspace import paper_claims
from churnviz.workspace.documents.study import find_study
from churnviz.workspace.study import GRANULARITY_LABELS

VERDICT_LABELS = {True: "**Held**", False: "**Did not hold**", None: "**Cannot tell**"}


def print_table(header, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    print("\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]), end="\n\n")


def format_estimate(estimate, format_spec=".3f", with_interval=False):
    if estimate.value is None:
        return "–"
    bounds = f" ({estimate.low:{format_spec}} to {estimate.high:{format_spec}})" * with_interval
    return f"{estimate.value:{format_spec}}{bounds}"


def print_study(run):
    study, metadata = find_study(run), run.manifest.about
    print(f"### {metadata.name}{' (simulated)' * metadata.simulated}\n")
    for group in dict.fromkeys([paper_claims.select_sun_group(study), "all"]):
        results = study.table[group]
        print(
            f"{paper_claims.GROUP_LABELS[group]}, {results.leavers:,} churners in {results.rows:,} "
            "examples:\n"
        )
        header = ["Model", "ROC AUC", "TGN's lead", "F1", "Precision", "Recall", "False positives"]
        rows = [
            [
                model.title,
                format_estimate(model.roc_auc),
                "" if model.name == "tgn" else format_estimate(model.tgn_lead, "+.3f", True),
                *(format_estimate(getattr(model, key)) for key in ("f1", "precision", "recall")),
                ""
                if model.name == "lstm"
                else format_estimate(model.false_positive_change, "+.0%", True),
            ]
            for model in results.models
        ]
        print_table(header, rows)
    cells = {
        (cell.grain, cell.augmented, cell.dynamic): (
            f"{format_estimate(cell.roc_auc)} ({format_estimate(cell.lift_05, '.1f')})"
        )
        for cell in study.cells
    }
    rows = [
        [title, *(cells[g, *form] for form in paper_claims.VARIANT_LABELS)]
        for g, title in GRANULARITY_LABELS.items()
    ]
    print_table(["ROC AUC (lift)", *paper_claims.VARIANT_LABELS.values()], rows)
    verdicts = paper_claims.evaluate_sun_claims(study.table[paper_claims.select_sun_group(study)])
    for claim, verdict in zip(paper_claims.SUN_CLAIMS, verdicts, strict=True):
        print(f"- {VERDICT_LABELS[verdict.held]}: {claim}.")
    for question in study.questions:
        print(f"- {VERDICT_LABELS[question.held]}: {question.paper} is best. {question.sentence}")
    print(f"- node2vec's vectors alone reach {format_estimate(study.node2vec_alone.roc_auc)}.")
    print(f"- {study.rung.sentence}\n")


if __name__ == "__main__":
    for workspace in sys.argv[1:]:
        print_study(churnviz.open_run(workspace))
