"""What a column's name says about when it was written.

A notice that every churner gives and a copy of the label have the same statistics, so the name
selects the threshold that a screen applies.
"""

import re


def _compile_words(*patterns: str) -> re.Pattern[str]:
    """Match any of `patterns` at the start of a word of a snake-case name."""
    return re.compile(rf"(^|[\W_])({'|'.join(patterns)})", re.IGNORECASE)


NOTICE = _compile_words("notice", "request", "inten[dt]", "k(ü|ue)ndigung", "pr[ée]avis")
"""A client's announcement. It precedes the exit, however certain it makes it."""
CONTRACT = _compile_words("contract", "commitment", "term($|_)", "lock", "renew", "expir")
"""Terms that the client agreed to in advance."""
STATE = _compile_words(
    "status", "state", "stage", "(is_?|in)?active", "cancel", "clos", "terminat", "reason", "exit"
)
"""A name that is usual for a record of the outcome, and also for valid signals."""
FINAL = _compile_words("final($|_)", "eventual", "ultimate")
"""A name that says that the value was set when the row's case ended."""
QUANTITY = _compile_words(
    *("amount", "price", "value", "cost", "fee", "qty", "quantit", "units", "items", "size"),
    *("sec", "min", "hour", "days", "duration", "length", "wait", "[kmg]b($|_)", "bytes", "usage"),
    *("login", "session", "visit", "click", "call", "page"),
)
"""What an event measured when it happened."""
