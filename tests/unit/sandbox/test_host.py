"""However its owner ends, a sandbox's processes and folder go with it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from dispatcher.sandbox.host import Host
from tests.support.waiting import eventually

OWNER = """
import os, signal, time
from dispatcher.sandbox.host import Host

signal.signal(signal.SIGINT, signal.default_int_handler)
with Host() as host:
    program = host.spawn("sleeper", ["/bin/sh", "-c", "echo $$; exec sleep 120"])
    while not program.log.read_text():
        time.sleep(0.01)
    os.write(1, f"{host.folder} {program.log.read_text()}".encode())
    time.sleep(120)
"""

FORKING_OWNER = """
import os
from dispatcher.sandbox.host import Host

with Host():
    reader, writer = os.pipe()
    if not os.fork():  # it lives for as long as its parent
        os.close(writer)
        os.read(reader, 1)
        os._exit(0)
print("left")
"""


def is_running(pid):
    """A zombie has ended. In a container, nothing may ever collect it."""
    try:
        os.kill(int(pid), 0)
        return sys.platform != "linux" or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_nothing_outlives_an_owner_that_is_signalled(ending):
    command = [sys.executable, "-c", OWNER]
    async with await anyio.open_process(command, start_new_session=True) as owner:
        folder, program = (await owner.stdout.receive()).decode().rsplit(maxsplit=1)
        assert is_running(program)
        assert os.getpgid(int(program)) != owner.pid, "the terminal's Ctrl-C would reach it"

        os.killpg(owner.pid, ending)

    await eventually(lambda: not is_running(program) and not os.path.lexists(folder))


def test_leaving_removes_the_private_folder():
    with Host() as host:
        secret = host.write("cluster/token", "secret")
        assert secret.stat().st_mode & 0o077 == host.folder.stat().st_mode & 0o077 == 0

    assert not host.folder.exists()


def test_leaving_does_not_wait_for_a_fork_of_the_owner():
    assert subprocess.check_output([sys.executable, "-c", FORKING_OWNER], timeout=60) == b"left\n"
