"""Why a stream is not opened, in words for kubectl's user."""

from enum import Enum

from dispatcher.kube.errors import (
    ApiError,
    BadCredentials,
    Forbidden,
    KubeError,
    NotFound,
    Unauthorized,
)
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json
from dispatcher.kube.streams import StreamRequest
from dispatcher.telemetry.text import printable

_STATUS_REASONS = {400: "BadRequest", 401: "Unauthorized", 403: "Forbidden", 500: "InternalError"}


class Cause(Enum):
    """A metric's label, and the HTTP status.

    For a log, the API server shows our text only with 400, 403 or 500. For 404, 429 or 503 it puts
    a general sentence in its place.
    """

    UNAUTHENTICATED = "Unauthenticated", 401
    FORBIDDEN = "Forbidden", 403
    BAD_REQUEST = "BadRequest", 400
    NO_POD = "NoPod", 400
    LIMIT = "Limit", 403
    WORKER_FORBIDS = "WorkerForbids", 403
    UNAVAILABLE = "Unavailable", 500

    def __init__(self, label: str, status: int) -> None:
        self.label = label
        self.status = status


class Refusal(Exception):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(printable(message))
        self.cause = cause

    def as_status(self) -> Json:
        """For a refused upgrade: client-go reads a sentence with a colon as an empty Status."""
        code = self.cause.status
        return {
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": code,
            "reason": _STATUS_REASONS[code],
            "message": str(self),
        }


def cannot_read_pod(error: KubeError, cluster: str, name: str) -> Refusal:
    if isinstance(error, NotFound):
        return Refusal(Cause.NO_POD, f"pod {name} is no longer kept on worker {cluster}")
    return _worker_failed(error, cluster, needs="get on pods")


def cannot_open(
    error: KubeError, cluster: str, request: StreamRequest, pod: Json, container: str
) -> Refusal:
    """A kubelet refuses a shell in plain text, which we do not pass on. The Pod tells us why."""
    is_about_the_pod = isinstance(error, ApiError) and error.code in (400, 404, 500)
    if is_about_the_pod and request.subresource != "log" and (state := _idle(pod, container)):
        return Refusal(Cause.BAD_REQUEST, f"container {container} on worker {cluster} {state}")
    verbs = "get" if request.subresource == "log" else "get and create"
    return _worker_failed(error, cluster, needs=f"{verbs} on pods/{request.subresource}")


def _worker_failed(error: KubeError, cluster: str, *, needs: str) -> Refusal:
    """Only the worker's own words are repeated. Ours would give away its address."""
    match error:
        case Forbidden():
            return Refusal(
                Cause.WORKER_FORBIDS,
                f"worker {cluster} forbids this. The dispatcher's role there needs {needs}. "
                f"The worker says: {error}",
            )
        case Unauthorized() | BadCredentials():
            message = f"the dispatcher cannot sign in to worker {cluster}"
            return Refusal(Cause.UNAVAILABLE, message)
        case ApiError():
            cause = Cause.BAD_REQUEST if error.is_refusal else Cause.UNAVAILABLE
            return Refusal(cause, f"on worker {cluster}: {error}")
    return Refusal(Cause.UNAVAILABLE, f"worker {cluster} cannot be reached now")


def _idle(pod: Json, container: str) -> str | None:
    """Says how it is, if the container does not run."""
    status = status_of(pod)
    for field in ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"):
        for each in status.get(field) or ():
            state = each.get("state") or {}
            if each.get("name") == container and "running" not in state:
                how = "has ended" if "terminated" in state else "is waiting to start"
                reason = (state.get("terminated") or state.get("waiting") or {}).get("reason")
                return f"{how}: {reason}" if reason else how
    return None
