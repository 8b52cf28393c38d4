"""Chooses the proxy for a server by client-go's rules, and tells its faults from the server's.

Python's own rules differ: they know no CIDR blocks in `NO_PROXY`, and do not exempt loopback.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

import aiohttp
import aiohttp_socks
from yarl import URL

from dispatcher.kube.errors import BadCredentials, ProxyFailed, Unreachable

PROXY_ERRORS = (
    aiohttp.ClientProxyConnectionError,
    aiohttp.ClientHttpProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyError,
)

_OWN_SETTING = "proxy-url"
_SOCKS_SCHEMES = ("socks5", "socks5h")
_SOCKS_PORT = 1080
_SOCKS_FORBIDDEN = 2
_HTTP_REFUSALS = (401, 403, 407)


@dataclass(frozen=True, slots=True)
class Proxy:
    url: URL = field(repr=False)  # it may hold a password
    setting: str
    """The kubeconfig key or environment variable that named it."""

    @property
    def is_socks(self) -> bool:
        return self.url.scheme in _SOCKS_SCHEMES

    def explain(self, error: Exception, server: str) -> Unreachable:
        """For one of `PROXY_ERRORS`. `ProxyFailed` is for what says nothing about the server."""
        match error:
            case aiohttp.ClientHttpProxyError(status=status):
                trouble, is_proxys_fault = f"answered HTTP {status}", status in _HTTP_REFUSALS
            case aiohttp_socks.ProxyError(error_code=code):
                # A failed sign-in has no code. Nor has a hang-up, ssh's sign of a dead server.
                is_proxys_fault = code in (None, _SOCKS_FORBIDDEN) and not _has_hung_up(error)
                trouble = f"failed: {error}"
            case _:  # a server's own proxy may fail with it, as its load balancer may
                trouble, is_proxys_fault = "takes no connections", self.setting != _OWN_SETTING
        proxy = f"the proxy {self.url.host}:{self.url.port}, from {self.setting},"
        return (ProxyFailed if is_proxys_fault else Unreachable)(
            f"cannot reach {server}: {proxy} {trouble}"
        )


def proxy_for(server: str, proxy_url: str = "") -> Proxy | None:
    """A kubeconfig's `proxy_url` comes before the environment, and has no exceptions."""
    if proxy_url:
        return _parsed(proxy_url, _OWN_SETTING)
    url = URL(server)
    variable = f"{url.scheme.upper()}_PROXY"
    proxy = _from_environment(variable)
    if not proxy or _is_exempt(url.host or "", url.port):
        return None
    return _parsed(proxy if "://" in proxy else f"http://{proxy}", variable)


def _parsed(text: str, setting: str) -> Proxy:
    with suppress(ValueError):
        if (url := URL(text)).host and url.scheme in ("http", "https", *_SOCKS_SCHEMES):
            return Proxy(url if url.port else url.with_port(_SOCKS_PORT), setting)
    raise BadCredentials(f"{setting} is not an http://, https:// or socks5:// address")


def _has_hung_up(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, EOFError) or _has_hung_up(error.__cause__))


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
