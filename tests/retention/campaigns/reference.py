"""Brute-force references for the campaign statistics."""


def compute_reference_qini(retained, treated, score):
    """Radcliffe's Qini curve by its definition: recount both arms at every score threshold."""
    reached_counts, saved_counts = [0], [0.0]
    for threshold in sorted(set(score), reverse=True):
        reached = score >= threshold
        treatment, control = retained[reached & treated], retained[reached & ~treated]
        control_rate = control.mean() if len(control) else 0
        reached_counts.append(reached.sum())
        saved_counts.append(treatment.sum() - len(treatment) * control_rate)
    return reached_counts, saved_counts
