"""Interpret a dialler's `outcome` labels as `reached`, `accepted` and `do_not_contact`."""

import re

import numpy as np
import pandas as pd

STANDARD_OUTCOMES = ("Accepted", "Declined", "Call back", "No answer", "Wrong number")

_OPT_OUT = re.compile(r"(do not|don t|dont) (call|contact)|dnc|opt(ed)? ?out|unsubscribed?")
# (pattern, reached, accepted). A pattern matches a whole label, so no negation is misread.
_MEANINGS = (
    (r"(offer )?accept(ed|s)?( offer)?|sale|sold|saved|retained|renewed|converted|success", 1, 1),
    (
        r"(offer )?(declined?|refused|rejected|not accepted)( offer)?|not interested|no sale"
        r"|not saved|not retained|lost",
        1,
        0,
    ),
    (
        r"reached|answered|connected|contacted|spoke|interested|undecided"
        r"|call ?back( requested| scheduled)?|follow ?up",
        1,
        np.nan,
    ),
    (
        r"no ?answer|no reply|no response|no contact|not (reached|answered|reachable|available)"
        r"|un(reached|reachable|answered|available)|(line )?busy|engaged tone|disconnected|failed"
        r"|(left )?(voice ?mail|message)( left)?|vm|(answering |answer )?machine|abandoned"
        r"|(wrong|invalid|bad) (number|person)",
        0,
        np.nan,
    ),
)


def interpret_outcomes(labels: pd.Series) -> pd.DataFrame:
    """Return `reached` and `accepted` (NaN if unknown), `do_not_contact` and `is_unknown`."""
    codes, distinct_labels = pd.factorize(labels)
    rows = [*map(_interpret_label, distinct_labels), (np.nan, np.nan, False, False)]  # -1 is null.
    table = pd.DataFrame(rows, columns=["reached", "accepted", "do_not_contact", "is_unknown"])
    return table.iloc[codes].set_axis(labels.index).astype({"reached": float, "accepted": float})


def _interpret_label(label: str) -> tuple[float, float, bool, bool]:
    words = re.sub(r"[\W_]+", " ", label.casefold()).strip()
    if _OPT_OUT.fullmatch(words):
        return np.nan, 0, True, False
    for pattern, reached, accepted in _MEANINGS:
        if re.fullmatch(pattern, words):
            return reached, accepted, False, False
    return np.nan, np.nan, False, True
