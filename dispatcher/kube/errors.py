"""What can go wrong with a request. No message here holds a credential."""

from dispatcher.kube.resources import Json
from dispatcher.telemetry.text import printable


class KubeError(Exception):
    """A request did not succeed. The message is one short line, whatever a server put in it."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Unreachable(KubeError):
    """There was no answer, so a write may have landed, or may land yet."""


class Garbled(Unreachable):
    """Something answered, but not as an API server does."""


class Untrusted(Unreachable):
    """Something answered, with a certificate that cannot be verified."""


class ProxyFailed(Unreachable):
    """A proxy refused us, or the one that all our requests take is down. The server may be well."""


class BadCredentials(KubeError):
    """A kubeconfig, or what it refers to, cannot be used."""


class ApiError(KubeError):
    """The server answered with a failure."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_refusal(self) -> bool:
        """Whether the request itself is at fault, so that repeating it will not help."""
        return self.code in (400, 403, 404, 405, 409, 413, 422)


class Unauthorized(ApiError):
    """The server does not accept the credentials."""


class Forbidden(ApiError):
    """RBAC or an admission controller said no."""


class NotFound(ApiError):
    """The object, its namespace or its whole resource is absent."""


class NotServed(NotFound):
    """Discovery does not list the kind."""


class Conflict(ApiError):
    """The object is not at the version, or does not have the UID, that the request named."""


class AlreadyExists(ApiError):
    """The name is taken."""


class Expired(ApiError):
    """The server cannot continue from that version; only a fresh list helps."""


class Unreadable(ApiError):
    """The request was not sent, as it would repeat a value that could not be read."""

    def __init__(self, message: str) -> None:
        super().__init__(422, message)


_BY_CODE = {401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Expired}


def error_from(status: Json) -> ApiError:
    """The error that a `Status` object describes."""
    code = status.get("code", 500)
    message = str(status.get("message") or f"the server answered HTTP {code}")
    if status.get("reason") == "AlreadyExists":
        return AlreadyExists(code, message)
    if code == 504 and "Too large resource version" in message:
        return Expired(code, message)
    return _BY_CODE.get(code, ApiError)(code, message)
