import asyncio
import resource
import socket
import sys

import pytest

from dispatcher.cli.runner import run_until_signalled


async def write_after_closing(loop):
    ours, theirs = socket.socketpair()
    with theirs:
        transport, _ = await loop.create_connection(asyncio.Protocol, sock=ours)
        transport.abort()
        for _ in range(3):  # it takes the loop a few turns to close the handle
            await asyncio.sleep(0)
        transport.write(b"last word")


async def fail_otherwise(_):
    raise RuntimeError("another fault")


@pytest.mark.parametrize(
    ("fault", "is_reported"), [(write_after_closing, False), (fail_otherwise, True)]
)
def test_the_loop_reports_all_but_a_write_to_a_connection_that_we_closed(
    caplog, fault, is_reported
):
    async def work():
        loop = asyncio.get_running_loop()
        with pytest.raises(RuntimeError) as raised:
            await fault(loop)
        context = {"message": "Fatal error", "exception": raised.value, "protocol": None}
        loop.call_exception_handler(context)

    run_until_signalled(work)

    assert ("Fatal error" in caplog.text) == is_reported


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not grant its hard limit")
def test_a_command_may_open_as_many_files_as_the_hard_limit_allows():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most - 1, most))

    run_until_signalled(lambda: asyncio.sleep(0))

    assert resource.getrlimit(resource.RLIMIT_NOFILE) == (most, most)
