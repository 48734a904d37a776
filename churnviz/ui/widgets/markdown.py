"""Markdown escaping and provenance badges."""

import re

from churnviz.retention.planning.scenario import AssumptionSource

_BADGES = {
    "measured": ":green-badge[:material/check: measured here]",
    "estimated": ":blue-badge[:material/science: estimated from little data]",
    "assumed": ":orange-badge[:material/edit: assumed]",
    "quoted": ":violet-badge[:material/format_quote: quoted from the paper]",
}
_WORD_JOINER = "\u2060"


def escape_markdown(text: object) -> str:
    """Return `text` as one line that Streamlit's Markdown renders literally."""
    one_line = " ".join(str(text).split())
    # Streamlit detects URLs, :icons: and arrows after unescaping, so split those with an invisible
    # word joiner.
    unlinked = re.sub(
        r"(?i)(:(?=\S)|@|www(?=\.)|[<-](?=[->=])|>(?==))", rf"\1{_WORD_JOINER}", one_line
    )
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", unlinked)


def format_badge(source: AssumptionSource) -> str:
    """Return the Markdown badge for a number's provenance, `source`."""
    return _BADGES[source]
