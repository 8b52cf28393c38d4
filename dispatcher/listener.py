"""One HTTP listener, for as long as a block lasts."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.values import Address

_DRAIN_SECONDS = 1


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, *, setting: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "that is no host name"
            raise ConfigurationError(
                f'cannot listen on {address}: {cause}. Change {setting}, or set it to "0"'
            ) from None
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
