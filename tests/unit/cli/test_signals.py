import asyncio
import socket

import pytest

from dispatcher.cli.signals import run_until_signalled


@pytest.mark.parametrize(
    ("is_closed", "error", "is_reported"),
    [(True, RuntimeError(), False), (False, RuntimeError(), True), (True, ValueError(), True)],
)
def test_the_loop_reports_all_but_a_write_to_a_connection_that_we_closed(
    caplog, is_closed, error, is_reported
):
    async def work():
        loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()
        with theirs:
            transport, _ = await loop.create_connection(asyncio.Protocol, sock=ours)
            if is_closed:
                transport.abort()
            loop.call_exception_handler(
                {"message": "Fatal error", "exception": error, "transport": transport}
            )
            transport.abort()

    run_until_signalled(work)

    assert ("Fatal error" in caplog.text) == is_reported
