"""Sign-in settings: editors, viewers and the identity provider."""

import time
from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork, ValidationError, field_validator

from churnviz.addresses import is_loopback
from churnviz.errors import InputError
from churnviz.ui.auth.oidc import DEFAULT_PROVIDER, get_providers, validate_oidc

Role = Literal["viewer", "editor"]
BranchNames = list[Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]]
ALL_BRANCHES = "*"

COOKIE_LIFETIME_HOURS = 720
"""The lifetime of Streamlit's identity cookie."""


class SignInSettings(BaseModel):
    """The `[access]` table of secrets.toml. Without `header`, names come from OIDC."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    editors: list[str] = []
    viewers: list[str] = []
    claim: str = "email"
    """The OIDC claim that is matched against `editors` and `viewers`."""
    domains: dict[str, list[str]] = {}
    """By OIDC provider, the only domains whose users it may identify."""
    max_session_hours: float = Field(8, gt=0, le=COOKIE_LIFETIME_HOURS)
    enforce_token_expiry: bool = True
    """Whether an OIDC session also ends at the `exp` claim of its ID token."""
    header: str | None = None
    """The header in which a trusted proxy names the user."""
    proxies: list[IPvAnyNetwork] = [ip_network("127.0.0.1")]
    branches: dict[str, BranchNames] | None = None
    """By an entry as in `editors`. If given, a user who matches no entry has no role."""

    @field_validator("branches")
    @classmethod
    def normalize_entries(cls, branches: dict[str, list[str]]) -> dict[str, list[str]]:
        entries = {entry.lower(): names for entry, names in branches.items()}
        if len(entries) < len(branches):
            raise ValueError("two entries differ only in letter case")
        if any(ALL_BRANCHES in names and len(names) > 1 for names in entries.values()):
            raise ValueError(f'"{ALL_BRANCHES}" cannot be combined with the names of branches')
        return entries

    def get_branches(self, name: str) -> tuple[str, ...] | None:
        """Return the branches of the most specific entry for `name`: None for all, () for none."""
        if self.branches is None:
            return None
        names = next((self.branches[p] for p in _list_patterns(name) if p in self.branches), [])
        return None if names == [ALL_BRANCHES] else tuple(names)

    def get_role(self, name: str | None) -> Role | None:
        """Return the role of `name`. Entries are full names, `*@domain`, or `*` for any user."""
        if not name or self.get_branches(name) == ():
            return None
        patterns = set(_list_patterns(name))
        if patterns & {entry.lower() for entry in self.editors}:
            return "editor"
        return "viewer" if patterns & {entry.lower() for entry in self.viewers} else None

    def get_user_name(self, identity: Mapping[str, Any]) -> str | None:
        """Return the `claim` of `identity`, or None if it is signed out, expired or unverified."""
        is_unverified = self.claim == "email" and identity.get("email_verified") in (False, "false")
        name = identity.get(self.claim)
        if not identity.get("is_logged_in") or is_unverified or not isinstance(name, str):
            return None
        domains = self.domains.get(identity.get("provider", DEFAULT_PROVIDER))
        suffixes = tuple(f"@{domain.lower()}" for domain in domains or ())
        if domains is not None and not name.lower().endswith(suffixes):
            return None
        return name if time.time() < self.compute_expiry(identity) else None

    def compute_expiry(self, identity: Mapping[str, Any]) -> float:
        """Return the Unix time at which the session of `identity` ends. Streamlit checks none."""
        offsets = {"iat": self.max_session_hours * 3_600}
        if self.enforce_token_expiry:
            offsets["exp"] = 0
        if not all(isinstance(identity.get(claim), int | float) for claim in offsets):
            return 0  # OIDC requires both claims.
        return min(identity[claim] + offset for claim, offset in offsets.items())

    def is_trusted_proxy(self, peer: str) -> bool:
        """Return whether the address `peer` may set the user name in `header`."""
        if is_loopback(peer):
            return any(network.is_loopback for network in self.proxies)
        try:
            return any(ip_address(peer) in network for network in self.proxies)
        except ValueError:
            return False


def _list_patterns(name: str) -> list[str]:
    """Return the entries that match `name`, the most specific first."""
    _, separator, domain = name.lower().rpartition("@")
    return [name.lower(), *[f"*@{domain}"] * bool(separator), "*"]


def parse_sign_in(secrets: Mapping[str, Any]) -> SignInSettings | None:
    """Return None if sign-in is not configured. Raise InputError for a partial configuration."""
    if "access" not in secrets and "auth" not in secrets:
        return None
    try:
        sign_in = SignInSettings.model_validate(secrets.get("access", {}))
    except ValidationError as error:
        first_error = error.errors()[0]
        setting = ".".join(map(str, ("access", *first_error["loc"])))
        raise InputError(f"secrets.toml, {setting}: {first_error['msg']}.") from None
    if not sign_in.editors and not sign_in.viewers:
        raise InputError("secrets.toml must list who is allowed: [access] editors and viewers.")
    if not sign_in.header:
        validate_oidc(auth := secrets.get("auth", {}))
        if unknown_names := sorted(sign_in.domains.keys() - get_providers(auth).keys()):
            raise InputError(
                f"secrets.toml, access.domains: [auth] has no provider '{unknown_names[0]}'."
            )
    return sign_in
