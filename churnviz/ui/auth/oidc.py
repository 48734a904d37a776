"""The `[auth]` table of secrets.toml, which configures Streamlit's OpenID Connect client."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from churnviz.errors import InputError

DEFAULT_PROVIDER = "default"
"""Streamlit's name for the provider whose keys are directly under `[auth]`."""
MIN_COOKIE_SECRET_LENGTH = 32

_SHARED_KEYS = ("redirect_uri", "cookie_secret")
_PROVIDER_KEYS = ("client_id", "client_secret", "server_metadata_url")
_OPTION_TABLES = ("client_kwargs", "logout_params")


def get_providers(auth: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return each provider's table by name, in the order of the file."""
    providers = {
        name: table
        for name, table in auth.items()
        if isinstance(table, Mapping) and name not in _OPTION_TABLES
    }
    has_default = not providers or any(key in auth for key in _PROVIDER_KEYS)
    return {DEFAULT_PROVIDER: auth} | providers if has_default else providers


def validate_oidc(auth: Mapping[str, Any]) -> None:
    """Raise InputError for a setting that would fail only when a user signs in."""
    _require_keys(auth, _SHARED_KEYS, "auth")
    for name, table in get_providers(auth).items():
        if "_" in name:
            raise InputError(f"secrets.toml, [auth.{name}]: a provider's name cannot contain '_'.")
        _require_keys(table, _PROVIDER_KEYS, "auth" if table is auth else f"auth.{name}")
    if len(str(auth["cookie_secret"])) < MIN_COOKIE_SECRET_LENGTH:
        raise InputError(
            f"secrets.toml, auth.cookie_secret: use at least {MIN_COOKIE_SECRET_LENGTH} random "
            "characters. Whoever guesses it can sign in as anyone."
        )
    if find_spec("authlib") is None:
        raise InputError("OIDC sign-in needs an extra: pip install 'churnviz[auth]'.")


def _require_keys(table: Mapping[str, Any], keys: tuple[str, ...], table_name: str) -> None:
    if missing_keys := [key for key in keys if not table.get(key)]:
        raise InputError(
            f"secrets.toml lacks {', '.join(missing_keys)} under [{table_name}]. "
            "Add them for OIDC, or set `header` under [access] for a trusted proxy."
        )
