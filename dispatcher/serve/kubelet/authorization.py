"""Who calls, and whether the manager lets them use a Node's kubelet."""

import ssl
from typing import Literal, NamedTuple

import anyio
import structlog

from dispatcher.kube.client import Client
from dispatcher.kube.errors import KubeError
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import SUBJECT_ACCESS_REVIEWS
from dispatcher.kube.streams import Subresource
from dispatcher.serve.kubelet.refusal import Cause, Refusal

log = structlog.get_logger()

ALLOWED_SECONDS = 30  # a kubelet remembers for 5 minutes
DENIED_SECONDS = 5


class Caller(NamedTuple):
    user: str
    groups: tuple[str, ...]

    @classmethod
    def on(cls, tls: ssl.SSLObject | None) -> "Caller":
        """The handshake has verified any certificate. A resumed session would skip that."""
        certificate = tls.getpeercert() if tls and not tls.session_reused else None
        subject = [pair for part in (certificate or {}).get("subject", ()) for pair in part]
        fields: list[tuple[str, str]] = subject  # type: ignore[assignment]
        if not (user := dict(fields).get("commonName")):
            raise Refusal(Cause.UNAUTHENTICATED, "a client certificate is required")
        groups = (value for name, value in fields if name == "organizationName")
        return cls(user, (*groups, "system:authenticated"))


class _Access(NamedTuple):
    caller: Caller
    verb: Literal["get", "create"]
    node: str


class _Decision(NamedTuple):
    is_allowed: bool
    expires_at: float


class Authorizer:
    """Has one review under way at most, so that callers cannot crowd out our other writes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._decisions: dict[_Access, _Decision] = {}
        self._reviewing = anyio.Lock()

    async def require(self, caller: Caller, subresource: Subresource, node: str) -> None:
        """Without a `node`, the caller needs the right on all Nodes.

        The verb is not the HTTP method's, since a WebSocket starts a command with a GET.
        """
        access = _Access(caller, "get" if subresource == "log" else "create", node)
        if not (decision := self._remembered(access)):
            async with self._reviewing:
                decision = self._remembered(access) or await self._review(access)
        if not decision.is_allowed:
            raise Refusal(Cause.FORBIDDEN, f"user {caller.user} may not {access.verb} nodes/proxy")

    def _remembered(self, access: _Access) -> _Decision | None:
        decision = self._decisions.get(access)
        return decision if decision and anyio.current_time() < decision.expires_at else None

    async def _review(self, access: _Access) -> _Decision:
        review = {
            "apiVersion": SUBJECT_ACCESS_REVIEWS.api_version,
            "kind": SUBJECT_ACCESS_REVIEWS.kind,
            "spec": {
                "user": access.caller.user,
                "groups": access.caller.groups,
                "resourceAttributes": {
                    "verb": access.verb,
                    "version": "v1",
                    "resource": "nodes",
                    "subresource": "proxy",
                    "name": access.node,
                },
            },
        }
        try:
            answer = await self._client.create(SUBJECT_ACCESS_REVIEWS, review)
        except KubeError as error:
            log.warning("Cannot review a caller of the kubelet endpoint", error=str(error))
            raise Refusal(
                Cause.UNAVAILABLE, "the dispatcher cannot check the caller's rights; see its log"
            ) from None
        is_allowed, now = status_of(answer).get("allowed") is True, anyio.current_time()
        decision = _Decision(is_allowed, now + (ALLOWED_SECONDS if is_allowed else DENIED_SECONDS))
        current = {key: each for key, each in self._decisions.items() if now < each.expires_at}
        self._decisions = current | {access: decision}
        return decision
