"""Chooses the proxy for a server, by client-go's rules.

Python's own rules differ: they know no CIDR blocks in `NO_PROXY`, and do not exempt loopback.
"""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from yarl import URL

from dispatcher.kube.errors import BadCredentials

SOCKS_SCHEMES = ("socks5", "socks5h")


def proxy_for(server: str, proxy_url: str = "") -> URL | None:
    """A kubeconfig's `proxy_url` comes before the environment, and has no exceptions."""
    if proxy_url:
        return _parsed(proxy_url, "proxy-url")
    url = URL(server)
    variable = f"{url.scheme.upper()}_PROXY"
    proxy = _from_environment(variable)
    if not proxy or _is_exempt(url.host or "", url.port):
        return None
    return _parsed(proxy if "://" in proxy else f"http://{proxy}", variable)


def _parsed(text: str, setting: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).host and url.scheme in ("http", "https", *SOCKS_SCHEMES):
            return url
    # The text is left out, as it may hold a password.
    raise BadCredentials(f"{setting} is not an http://, https:// or socks5:// address")


def _from_environment(variable: str) -> str:
    return os.environ.get(variable) or os.environ.get(variable.lower(), "")


def _is_exempt(host: str, port: int | None) -> bool:
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    for entry in _from_environment("NO_PROXY").lower().split(","):
        with suppress(ValueError):  # a malformed entry exempts nothing
            if _covers(entry.strip(), host, port):
                return True
    return False


def _covers(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    if "/" in entry or _address(entry):
        address = _address(host)
        return address is not None and address in ip_network(entry, strict=False)
    parts = urlsplit(f"//{entry}")
    if not (name := parts.hostname) or parts.port not in (None, port):
        return False
    if address := _address(host):
        return address == _address(name)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
