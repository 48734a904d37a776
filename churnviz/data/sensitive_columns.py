"""Which columns hold a sensitive trait or a client's age, judged by their names."""

import re

_TRAIT_PATTERN = re.compile(
    r"\b(sex|gender|(fe)?male|salutation|title(?! (length|size))|ethnic\w*|race|racial|religio\w*"
    r"|faith|caste|nationality|citizenship|disab\w*|health(?! score)|pregnan\w*|orientation"
    r"|politic\w*|marital|birth number|geschlecht|sexe|sexo)\b"
)
_AGE_PATTERN = re.compile(
    r"\b((client|customer|cust)?age(band|group|range|years)?|aged|âge|edad|idade|leeftijd"
    r"|alter(sgruppe)?|dob|yob|born|senior ?citizen|elderly)\b|^(is )?senior$"
    r"|birth|geburt|naissance|nacimiento"
)
_OBJECT_AGE_PATTERN = re.compile(
    r"\b(account|acct|contract|subscription|policy|product|loan|debt|invoice|card|device|handset"
    r"|phone|equipment|sim|ticket|vehicle|car|property|credit|relationship)( \w+)? age\b"
    r"|\bage of (?!(the )?(client|customer|holder|owner))|\bage (in )?(days|weeks|months)\b"
)
_PERSON_PATTERN = re.compile(r"\b(\w*holder|owner|client|customer|user|member) age\b")


def split_column_name(name: str) -> str:
    """Return the lowercase words of a snake_case or camelCase `name`, separated by spaces."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def is_sensitive_trait(name: str) -> bool:
    """Return whether the column `name` holds sex, ethnicity, religion, health or a similar trait.

    The models exclude such a column unless `sensitive_features` lists it.
    """
    return bool(_TRAIT_PATTERN.search(split_column_name(name)))


def is_age_column(name: str) -> bool:
    """Return whether the column `name` states a person's age, which is a feature but no reason."""
    words = split_column_name(name)
    is_object_age = _OBJECT_AGE_PATTERN.search(words) and not _PERSON_PATTERN.search(words)
    return bool(_AGE_PATTERN.search(words)) and not is_object_age
