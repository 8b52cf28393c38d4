"""Starts the evaluator's process, asks it, and replaces it once it has ended."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import orjson

from dispatcher.cel.protocol import MAX_CPU_SECONDS, MAX_MEMORY_BYTES, OUT_OF_MEMORY, Reply

# The package's __init__ imports the whole program, which takes ten times as long as the rest.
_MAIN = """
import importlib.util, sys
sys.modules["dispatcher"] = importlib.util.module_from_spec(importlib.util.find_spec("dispatcher"))
from dispatcher.cel.evaluator import serve
serve(int(sys.argv[1]))
"""
_CAUSES_BY_STATUS = {
    OUT_OF_MEMORY: f"it needs more than {MAX_MEMORY_BYTES >> 20} MiB of memory",
    -signal.SIGPROF: f"it needs more than {MAX_CPU_SECONDS} s of CPU",
    -signal.SIGABRT: "it crashes the CEL library",
    -signal.SIGSEGV: "it crashes the CEL library, as an optional in a map does without .orValue()",
}


class EvaluatorUnavailable(OSError):
    """The process does not run, through no fault of a job or an expression."""


class EvaluatorProcess:
    """A call blocks for as long as the evaluation would take in this process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        atexit.register(self.stop)

    def ask(self, program: bytes, job: bytes) -> bytes:
        """The encoded reply."""
        with self._lock:
            for _ in range(2):  # something else may have killed it
                process, connection = self._child = self._child or _start()
                try:
                    connection.send_bytes(program)
                    connection.send_bytes(job)
                    return connection.recv_bytes()
                except (EOFError, ConnectionError):
                    process.wait()
                    self.stop()
                except BaseException:  # its reply must not be taken for that of the next request
                    self.stop()
                    raise
                if cause := _CAUSES_BY_STATUS.get(process.returncode):
                    return orjson.dumps(Reply(error=cause))
        raise EvaluatorUnavailable(f"the process for CEL ended with status {process.returncode}")

    def stop(self) -> None:
        if self._child:
            (process, connection), self._child = self._child, None
            connection.close()
            process.kill()
            process.wait()


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # it must outlast Ctrl-C, for the dispatcher's shutdown
        )
    return process, ours
