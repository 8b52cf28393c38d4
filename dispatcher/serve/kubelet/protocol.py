"""Turns a request to a kubelet into the same request to an API server, by allow-lists."""

from collections.abc import Iterable
from typing import TypeAlias
from urllib.parse import parse_qsl

from multidict import MultiMapping

from dispatcher.kube.streams import StreamRequest, Subresource
from dispatcher.serve.kubelet.refusal import Cause, Refusal

Headers: TypeAlias = tuple[tuple[str, str], ...]

PATHS: dict[Subresource, str] = {
    "log": "/containerLogs/{namespace}/{pod}/{container}",
    "exec": "/exec/{namespace}/{pod}/{container}",
    "attach": "/attach/{namespace}/{pod}/{container}",
    "portforward": "/portForward/{namespace}/{pod}",
}

_LOG_OPTIONS = (
    "follow",
    "limitBytes",
    "previous",
    "sinceSeconds",
    "sinceTime",
    "stream",
    "tailLines",
    "timestamps",
)
_CHANNELS = {"input": "stdin", "output": "stdout", "error": "stderr", "tty": "tty"}
_PARAMETERS: dict[Subresource, dict[str, str]] = {
    "log": {name: name for name in _LOG_OPTIONS},
    "exec": {**_CHANNELS, "command": "command"},
    "attach": _CHANNELS,
    "portforward": {"port": "ports"},
}
_METHODS = {"spdy/3.1": "POST", "websocket": "GET"}
_NEGOTIATED = ("Upgrade", "X-Stream-Protocol-Version", "Sec-WebSocket-Extensions")
_SUBPROTOCOL = "Sec-WebSocket-Protocol"
_TOKEN_SUBPROTOCOL = "base64url.bearer.authorization.k8s.io."  # how a browser sends its token


def translate(
    subresource: Subresource, container: str, raw_query: str, headers: MultiMapping[str]
) -> StreamRequest:
    """The worker checks the values, as it would for a user of its own."""
    names = _PARAMETERS[subresource]
    given = parse_qsl(raw_query, keep_blank_values=True, errors="surrogateescape")
    pairs = [(names[name], value) for name, value in given if name in names]
    if container:
        pairs.append(("container", container))
    query = tuple((name, value.encode(errors="surrogateescape")) for name, value in pairs)
    if subresource == "log":
        return StreamRequest("GET", subresource, query)
    if not (method := _METHODS.get(headers.get("Upgrade", "").lower())):
        raise Refusal(Cause.BAD_REQUEST, f"{subresource} needs an upgrade to SPDY or WebSocket")
    return StreamRequest(method, subresource, query, _upgrade_request(headers))


def upgrade_response(headers: MultiMapping[str]) -> Headers:
    """What the caller needs of the worker's HTTP 101."""
    return _upgrade(headers, (*_NEGOTIATED, _SUBPROTOCOL, "Sec-WebSocket-Accept"))


def _upgrade_request(headers: MultiMapping[str]) -> Headers:
    kept = _upgrade(headers, (*_NEGOTIATED, "Sec-WebSocket-Key", "Sec-WebSocket-Version"))
    offered = (each.strip() for each in ",".join(headers.getall(_SUBPROTOCOL, ())).split(","))
    wanted = ", ".join(each for each in offered if not each.startswith(_TOKEN_SUBPROTOCOL))
    return (*kept, (_SUBPROTOCOL, wanted)) if wanted else kept


def _upgrade(headers: MultiMapping[str], names: Iterable[str]) -> Headers:
    kept = ((name, value) for name in names for value in headers.getall(name, ()))
    return ("Connection", "Upgrade"), *kept
