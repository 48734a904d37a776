"""Judges whether a token of a note or a name that equals a client id refers to that client."""

import re
from collections.abc import Iterable
from typing import Literal

type MentionKind = Literal["id", "ambiguous", "quantity"]

LETTER = re.compile(r"[^\W\d_]")
_MIN_DIGIT_COUNT = 7
_MIN_CODE_LENGTH = 4
_MIN_UNLABELLED_LENGTH = 5
"""A shorter id without a letter and a digit is too often a year, a count or a common word."""
_CONTEXT_LENGTH = 24
_REDACTED_PATTERN = r"(?P<redacted>\[erased\]|erased-[a-p]{8})"
_CURRENCY = r"[$€£¥₹]|\b(?:EUR|USD|GBP|CHF|CZK|PLN)\b"
_AMOUNT_PREFIX = re.compile(rf"(?:\d[.,]|(?:{_CURRENCY}) ?)$", re.IGNORECASE)
_AMOUNT_SUFFIX = re.compile(
    rf"[.,]\d| ?(?:%|{_CURRENCY}|(?:euro|dollar|minute|hour|day|week|month|year|time)s?\b)",
    re.IGNORECASE,
)
_DATE_PREFIX, _DATE_SUFFIX = re.compile(r"\d[-_/:]$"), re.compile(r"[-_/:]\d")
_DATE = re.compile(r"(?:19|20)\d\d(?:\W?[01]\d(?:\W?[0-3]\d)?)?")
# After a determiner, the number is an object: "offered the client 50".
_LABEL_PREFIX = re.compile(
    r"(?<![^\W_])(?:(?<!the )(?<!this )(?<!\ba )(?:client|customer)(?:[ _-]?(?:id|no\.?|number))?"
    r"|id)(?:[ _-]|:? ?#|: )$",
    re.IGNORECASE,
)


def is_distinctive(client_id: str) -> bool:
    """Return whether `client_id` is unlikely to be a word, a quantity or a date."""
    if LETTER.search(client_id):
        return len(client_id) >= _MIN_CODE_LENGTH and not client_id.isalpha()
    return sum(map(str.isdigit, client_id)) >= _MIN_DIGIT_COUNT


def compile_mention_pattern(ids: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for `ids` as whole tokens: `C7` is in `request_C7.json`, but not in `C70`.

    It ignores letter case, and the punctuation in a distinctive id, because a stored name changes
    both. Its group `redacted` matches the result of an earlier redaction.
    """
    spellings = []
    for client_id in ids:
        spellings.append(re.escape(client_id))
        # The two parts of `SCOPE:ID` are adjacent in unrelated names such as `north_7.csv`.
        if is_distinctive(client_id) and ":" not in client_id:
            spellings.append(r"[\W_]+".join(re.findall(r"[^\W_]+", client_id)))
    alternatives = "|".join(filter(None, spellings)) or "(?!)"
    return re.compile(rf"{_REDACTED_PATTERN}|(?<![^\W_])(?:{alternatives})(?![^\W_])", re.I)


def classify_mention(match: re.Match[str], is_file_name: bool = False) -> MentionKind:
    """Classify a match of `compile_mention_pattern` by the text around it.

    In a file name, a date or a word may be what the reader orders or finds the file by.
    """
    token, prefix = match[0], match.string[max(match.start() - _CONTEXT_LENGTH, 0) : match.start()]
    is_long = len(token) >= _MIN_UNLABELLED_LENGTH or is_distinctive(token)
    if not LETTER.search(token):
        if _AMOUNT_PREFIX.search(prefix) or _AMOUNT_SUFFIX.match(match.string, match.end()):
            return "ambiguous" if is_long else "quantity"  # "48213,48214" is a list.
        is_date_part = _DATE_PREFIX.search(prefix) or _DATE_SUFFIX.match(match.string, match.end())
        if is_date_part and not is_long and not _LABEL_PREFIX.search(prefix):
            return "quantity"
        if is_file_name and _DATE.fullmatch(token):
            return "ambiguous"
    if token.isalpha():  # "The client may call" has a label before the id "may".
        return "id" if is_long and not is_file_name else "ambiguous"
    return "id" if is_long or _LABEL_PREFIX.search(prefix) else "ambiguous"
