"""Network addresses, for the dashboard's and the federation's access rules."""

from ipaddress import ip_address


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address. No name is resolved."""
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False
