"""An HTTP listener that lasts as long as a block: for whatever the dispatcher serves."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from aiohttp import web

from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.values import Address

_DRAIN_SECONDS = 1


@asynccontextmanager
async def listening(
    app: web.Application,
    address: Address,
    *,
    remedy: str,
    tls: ssl.SSLContext | None = None,
    **server_options: Any,
) -> AsyncIterator[int]:
    """Yields the port. `remedy` ends the error if the address cannot be used."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS, **server_options)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        except (OSError, UnicodeError) as error:
            errno = getattr(error, "errno", None) or 0  # a resolver's are negative
            cause = os.strerror(errno) if errno > 0 else "its host name cannot be resolved"
            raise ConfigurationError(f"cannot listen on {address}: {cause}. {remedy}") from None
        yield runner.addresses[0][1]
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
