"""The words by which a column's name, or a value, refers to churn.

The readers use them to find the outcome, and the leakage screens to exclude its copies.
"""

import re

from churnviz.data.flat.headers import split_header_words

CHURNED = "churned"
"""The name under which the churn flag is read, whatever its header."""

CHURN_STEMS = "churn|attrit"
LEFT_WORDS = (
    rf"({CHURN_STEMS})\w*|exit(ed)?|left|leaver?|lost|cancel\w*|closed|terminated|lapsed|defected"
    r"|quit|departed|unsubscribed|discontinued|abgewandert|abwanderung|gek(ü|ue)ndigt|kündigung"
    r"|r[ée]sili\w*|baja|abandono|fuga|opgezegd"
)
STAYED_WORDS = r"retained|stay(ed|er|s)?|renewed|existing|remain(ed|s)?|kept|loyal"

FLAG_NAME = re.compile(rf"{CHURN_STEMS}|(^|_)(exited|left)$")
"""A snake-case name of a column of clients or snapshots that may be read as the churn flag."""
LABEL_NAME = re.compile(rf"{CHURN_STEMS}|(^|_)(label|target|exited|left|lost|y)($|_)")
"""A snake-case name that is usual for the outcome itself. It includes every `FLAG_NAME`."""
REASON_NAME = re.compile(r"(churn|attrition|cancel\w*|exit|clos\w+|leaving|termination)_?reason")
"""A snake-case name of a flat table's column that says why a client left."""

_EXIT_WORDS = r"cancel\w*|exit|leaving|terminat\w*|clos(ed|ing|ure)"
_DETAIL_WORDS = r"reasons?|date|dt|category|cause|grund|datum"
_PREDICTION_WORDS = (
    r"scores?|prob\w*|risk|pred\w*|propensity|classifier|label|flag|value|status|type"
)


def is_outcome_name(name: str) -> bool:
    """Return whether the column `name` describes an exit or predicts churn, as `churn_score`."""
    words = " ".join(split_header_words(name))

    def has_words(*patterns: str) -> bool:
        return all(re.search(rf"\b({pattern})\b", words) for pattern in patterns)

    return has_words(_EXIT_WORDS, _DETAIL_WORDS) or has_words(
        rf"({CHURN_STEMS})\w*", f"{_DETAIL_WORDS}|{_PREDICTION_WORDS}"
    )
