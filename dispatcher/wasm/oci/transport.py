"""The rules for every request to a registry, its token service or the storage that it redirects to.

oras and requests would wait for ever, read an answer of any size, and follow a link out of TLS.
"""

import io
import ssl
import time
from typing import Any

import urllib3
from requests import PreparedRequest, RequestException, Response
from requests.adapters import HTTPAdapter

from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.limits import check_module_size

_CHUNK_BYTES = 1 << 16


class NoTls(BadPlugin):
    """The server does not speak TLS, which is not the same as having a bad certificate."""


class BoundedTransport(HTTPAdapter):
    def __init__(self, seconds: float, *, allows_http: bool) -> None:
        super().__init__()
        self.allows_http = allows_http
        self._deadline = time.monotonic() + seconds

    def send(self, request: PreparedRequest, *_: Any, **options: Any) -> Response:
        if not (self.allows_http or str(request.url).lower().startswith("https://")):
            raise BadPlugin("the registry refers to an address without TLS")
        request.headers["Accept-Encoding"] = "identity"
        options |= {"timeout": self._seconds_left(), "verify": _authorities()}
        try:
            with super().send(request, **options) as answer:
                body = io.BytesIO() if answer.is_redirect else self._read(answer)
        except (RequestException, urllib3.exceptions.HTTPError) as error:
            self._seconds_left()
            raise _explained(error) from None
        answer.raw = body
        return answer

    def _read(self, answer: Response) -> io.BytesIO:
        body = io.BytesIO()
        check_module_size(answer.raw.length_remaining or 0)
        while chunk := answer.raw.read1(_CHUNK_BYTES, decode_content=False):
            body.write(chunk)
            check_module_size(body.tell())
            self._seconds_left()
        body.seek(0)
        return body

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left


def _authorities() -> str | bool:
    """The system's, or SSL_CERT_FILE, as for an https:// guestURL. requests has its own list."""
    paths = ssl.get_default_verify_paths()
    return paths.cafile or paths.capath or True


def _explained(error: BaseException) -> BadPlugin:
    """Only the innermost error is known not to quote a URL, which may be signed."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return BadPlugin(
            f"the registry's certificate is refused ({error.verify_message}); for a private "
            "authority, set SSL_CERT_FILE"
        )
    if isinstance(error, ssl.SSLError):
        return NoTls("TLS failed; if the registry has none, set plainHTTP or pass --plain-http")
    cause = error.strerror if isinstance(error, OSError) else None
    return BadPlugin(f"the connection to the registry failed ({cause or type(error).__name__})")
