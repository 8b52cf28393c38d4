"""Asks a program on loopback whether it is ready."""

import ssl

import aiohttp

_TIMEOUT = aiohttp.ClientTimeout(total=5)


async def answers(url: str, trust: ssl.SSLContext | None = None) -> bool:
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT) as session,
            session.get(url, ssl=trust or True) as response,
        ):
            return response.ok
    except (aiohttp.ClientError, TimeoutError):
        return False
