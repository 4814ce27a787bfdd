"""Which proxy the environment names for a server, by Go's rules, so that it is the one that kubectl uses."""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

_Host = IPv4Address | IPv6Address | str


def proxy_for(server: str) -> str | None:
    url = urlsplit(server)
    proxy = _variable(f"{url.scheme}_proxy")
    host, port = _parse_host(url.hostname or ""), url.port or (443 if url.scheme == "https" else 80)
    is_local = host == "localhost" if isinstance(host, str) else host.is_loopback
    entries = (entry.strip() for entry in _variable("no_proxy").lower().split(","))
    if not proxy or is_local or any(_covers(entry, host, port) for entry in entries if entry):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _parse_host(text: str) -> _Host:
    with suppress(ValueError):
        address = ip_address(text)
        return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
    return text


def _covers(entry: str, host: _Host, port: int) -> bool:
    """One entry of NO_PROXY: `*`, a CIDR, or an address or domain with an optional port."""
    if entry == "*":
        return True
    if "/" in entry:
        with suppress(ValueError):
            return not isinstance(host, str) and host in ip_network(entry, strict=False)
        return False
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port not in ("", str(port)):
            return False
    wanted = _parse_host(entry.strip("[]"))
    if not isinstance(wanted, str) or not isinstance(host, str):
        return wanted == host
    if wanted.startswith((".", "*.")):  # only the names below it
        return host.endswith(wanted.removeprefix("*"))
    return bool(wanted) and f".{host}".endswith(f".{wanted}")
