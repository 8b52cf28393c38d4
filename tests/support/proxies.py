"""HTTP and SOCKS5 proxies on loopback. Whatever host is asked for, they connect to loopback."""

import asyncio
import base64
import ipaddress
from contextlib import asynccontextmanager, suppress


class Proxy:
    """`asked` has each host that it was asked for. With a `login`, it refuses all others."""

    def __init__(self, scheme, login=""):
        self.scheme, self.login, self.asked = scheme, login, []
        self._relays = set()

    @asynccontextmanager
    async def listening(self, tls=None):
        async with await asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=tls) as server:
            self.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            try:
                yield self
            finally:
                for relay in self._relays:
                    relay.cancel()
                await asyncio.gather(*self._relays, return_exceptions=True)

    def url(self, login=None):
        login = self.login if login is None else login
        return f"{self.scheme}://{login}{'@' * bool(login)}{self.address}"

    async def _accept(self, reader, writer):
        self._relays.add(asyncio.current_task())
        negotiate = self._socks if self.scheme.startswith("socks") else self._connect
        with suppress(asyncio.CancelledError, OSError, EOFError):
            if agreed := await negotiate(reader, writer):
                port, success = agreed  # as ssh does, it hangs up if nothing listens there
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                writer.write(success)
                await asyncio.gather(_relay(reader, far_writer), _relay(far_reader, writer))
        writer.close()

    async def _connect(self, reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        if self.login and base64.b64encode(self.login.encode()) not in request:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return None
        host, port = request.split()[1].decode().rsplit(":", 1)
        self.asked.append(host)
        return int(port), b"HTTP/1.1 200 OK\r\n\r\n"

    async def _socks(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        await counted()
        writer.write(b"\5\2" if self.login else b"\5\0")
        if self.login:
            await reader.readexactly(1)
            is_known = b":".join([await counted(), await counted()]) == self.login.encode()
            writer.write(b"\1\0" if is_known else b"\1\1")
            if not is_known:
                return None
        if (await reader.readexactly(4))[3] == 3:
            self.asked.append((await counted()).decode())
        else:
            self.asked.append(str(ipaddress.ip_address(await reader.readexactly(4))))
        return int.from_bytes(await reader.readexactly(2)), b"\5\0\0\1" + bytes(6)


async def _relay(reader, writer):
    try:
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
    finally:
        writer.close()
