"""The spread verdict and its caveats, as text for managers."""

from churnviz.data.rule import ChurnRule
from churnviz.workspace.documents.network import SpreadAnalysis


def describe_verdict(analysis: SpreadAnalysis) -> str:
    if analysis.lacking or analysis.like_with_like is None:
        return f"It cannot be said whether leaving spreads: {_describe_missing_data(analysis)}."
    after = "after a contact leaves, clients leave"
    if analysis.verdict == "spreading":
        return (
            f"Leaving spreads: {after} {_format_lift(analysis.adjusted_lift)} as often as similar "
            "clients in the same community."
        )
    if analysis.verdict == "clustered":
        return (
            f"Leaving comes in clusters, but is not shown to spread: {after} "
            f"{_format_lift(analysis.like_with_like.lift)} as often as similar clients, which a "
            "risk that their whole community shares can explain."
        )
    if (analysis.lift or 0) <= 1:
        return f"There is no sign that leaving spreads: {after} no more often than usual."
    return (
        f"There is no sign that leaving spreads: {after} {_format_lift(analysis.lift)} as often as "
        "usual, which chance and the kind of clients they are can explain."
    )


def list_caveats(analysis: SpreadAnalysis, rule: ChurnRule) -> list[str]:
    if analysis.rewired is None or analysis.like_with_like is None:
        return []
    notes = []
    if analysis.verdict == "spreading":
        notes.append("This is evidence, not proof. Only a campaign with a hold-out gives proof.")
    if analysis.verdict == "none" and (high := analysis.like_with_like.high or 0) > 1.05:
        notes.append(f"Between similar clients, a lift of up to {high:.2f} cannot be ruled out.")
    if analysis.verdict == "clustered" and (high := analysis.adjusted_high or 0) > 1.05:
        notes.append(f"Within communities, a lift of up to {high:.2f} cannot be ruled out.")
    if rule.kind == "inactivity":
        notes.append(
            "Leaving here means falling silent, and a client who loses a contact also loses "
            "someone to talk to. That alone can raise the lift; the last two checks allow for it "
            "only in part."
        )
    if analysis.lasting_links:
        notes.append("Too few links are recent, so every earlier link counts as a contact.")
    if (fraction := analysis.rewired.sample) < 1:
        notes.append(
            f"The network is large, so the rewiring follows a random {fraction:.1%} of the clients "
            "with all of their contacts. The other figures use everyone."
        )
    return notes


def _describe_missing_data(analysis: SpreadAnalysis) -> str:
    period = analysis.settings.describe_period()
    return {
        "links": "the data has no links between clients",
        "periods": f"the history holds fewer than two finished periods of {period}",
        "exits": f"too few clients left in the periods studied ({analysis.exits})",
        "contacts": "too few clients had a contact who left",
        "room": "the network cannot be rewired, as when all of its links meet in one client",
        "power": "too few of the clients who had a contact leave have similar clients to be "
        "compared with",
    }[str(analysis.lacking)]


def _format_lift(lift: float | None) -> str:
    if lift is None:  # No unexposed client churned.
        return "many times"
    return f"{lift:.2f} times" if lift < 1.5 else f"{lift:.1f} times"
