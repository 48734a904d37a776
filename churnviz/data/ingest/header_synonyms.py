"""The other headers under which exports name each column, and the words in their file names."""

from churnviz.data.input_tables import INPUT_TABLES, normalize_header

_ID_SUFFIXES = ("id", "no", "nr", "number", "num", "nummer", "ref", "key", "code", "")
_DATE_SUFFIXES = ("date", "at", "on", "time", "dt", "")


def _expand_headers(prefixes: str, suffixes: tuple[str, ...], *others: str) -> list[str]:
    """Return each of the space-separated `prefixes` with each of `suffixes`, then `others`."""
    return [*(prefix + suffix for suffix in suffixes for prefix in prefixes.split()), *others]


_CLIENT_PREFIXES = "client customer cust subscriber member user party kunden kunde"
_PERIOD_HEADERS = (
    "month",
    "period",
    "snapshotdate",
    "asof",
    "snapshotmonth",
    "yearmonth",
    "asofdate",
)
_END_HEADERS = _expand_headers("end ended", _DATE_SUFFIXES)
_TARGET_PREFIXES = "callee recipient receiver referred referee to target"
# Normalized alternative headers for each column, the likeliest first.
SYNONYMS = {
    "client_id": _expand_headers(_CLIENT_PREFIXES, _ID_SUFFIXES, "cif", "msisdn", "crmid"),
    "account_id": _expand_headers(
        "account acct contract subscription konto", _ID_SUFFIXES[:-1], "iban"
    ),
    "product_id": _expand_headers(
        "product item",
        _ID_SUFFIXES,
        "stockcode",
        "sku",
        "accounttype",
        "plan",
        "planid",
        "planname",
    ),
    "time": [
        *("timestamp", "datetime", "date", "datum", "ts", "createdat", "starttime"),
        *_expand_headers("transaction txn booking posting invoice order call", _DATE_SUFFIXES[:5]),
        *("booked", "posted", *_PERIOD_HEADERS),
    ],
    "amount": ["transactionamount", "txnamount", "amt", "value", "betrag", "total", "revenue"],
    "quantity": ["qty", "units"],
    "price": ["unitprice"],
    "debit": ["debitamount", "withdrawal", "paidout", "moneyout"],
    "credit": ["creditamount", "deposit", "paidin", "moneyin"],
    "source": _expand_headers("caller sender referrer from source", _ID_SUFFIXES, "src", "anumber"),
    "target": _expand_headers(
        _TARGET_PREFIXES, _ID_SUFFIXES, "dst", "bnumber", "called", "destination"
    ),
    "kind": ["type", "calltype", "linktype"],
    "joined_at": _expand_headers(
        "join joined signup start open opened", _DATE_SUFFIXES, "customersince"
    ),
    "opened_at": _expand_headers(
        "open opened opening start started created signup", _DATE_SUFFIXES, "date"
    ),
    "closed_at": _expand_headers(
        "closed close closing closure churn churned exit cancel cancelled canceled cancellation "
        "terminated termination",
        _DATE_SUFFIXES,
        *_END_HEADERS,
    ),
    "ends_at": _expand_headers(
        "contractend commitmentend termend renewal renews expiry expires expiration",
        _DATE_SUFFIXES,
        *_END_HEADERS,
    ),
    "reason": _expand_headers("cancel cancellation churn closure close exit end", ("reason",)),
    "monthly_value": ["monthlymargin"],
    "valid_from": list(_PERIOD_HEADERS),
    "assets": ["aum", "totalassets", "balance"],
    "annual_value": ["annualmargin", "margin"],
    "branch": _expand_headers("branch district", _ID_SUFFIXES, "region", "filiale"),
    "do_not_contact": ["dnc", "optout", "optedout", "donotcall"],
    "apr": ["interestrate", "rate"],
    "name": ["event", "description"],
    "risk": ["churnrisk", "churnscore", "churnprobability", "probability", "propensity", "score"],
}
FILE_KEYWORDS = {
    "transactions": ("trans", "txn", "order", "invoice", "payment", "purchase", "sales", "posting"),
    "links": ("link", "call", "sms", "cdr", "referral", "edge"),
    "scores": ("score", "prediction"),
    "shocks": ("shock", "policy"),
    "accounts": ("account", "contract", "subscription"),
    "clients": ("client", "customer", "crm", "subscriber", "member"),
    "products": ("product",),
}
KNOWN_HEADERS = {name for names in SYNONYMS.values() for name in names}
KNOWN_HEADERS |= {normalize_header(n) for table in INPUT_TABLES.values() for n in table.columns}
