"""Select a proxy from the environment by Go's rules, which kubectl uses. Python's rules differ in several ways."""

import ipaddress
import os
from contextlib import suppress
from urllib.parse import urlsplit


def select_proxy(server: str) -> str:
    """Return the proxy URL for `server`, or "" for a direct connection."""
    url = urlsplit(server)
    host, port = url.hostname or "", str(url.port or (443 if url.scheme == "https" else 80))
    if host == "localhost" or _is_in_network(host, "127.0.0.0/8") or _is_in_network(host, "::1"):
        return ""
    if any(_matches_no_proxy(entry.strip(), host, port) for entry in _get_env("NO_PROXY").lower().split(",")):
        return ""
    return _get_env(f"{url.scheme.upper()}_PROXY")


def _get_env(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _matches_no_proxy(entry: str, host: str, port: str) -> bool:
    if entry == "*" or _is_in_network(host, entry):
        return True
    if ":" in entry:
        entry, _, entry_port = entry.rpartition(":")
        if entry_port != port:
            return False
    if not entry:  # As from an unset NO_PROXY. As a domain, it would match every host with a trailing dot.
        return False
    if entry.startswith((".", "*.")):  # The subdomains only.
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}") or _is_in_network(host, entry.strip("[]"))


def _is_in_network(host: str, network: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    return False
