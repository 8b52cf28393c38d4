"""An expression over `job`, and the cache of results."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import orjson

from dispatcher.cel.process import EvaluatorProcess
from dispatcher.cel.protocol import Program, Reply, ResultType, variables_needed
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import Json

MAX_LENGTH = 10_000

_CACHE_BYTES = 32 << 20
_BYTES_PER_ENTRY = 200
# These change with every write, so they would defeat the cache.
_WITHOUT_BOOKKEEPING = {"metadata": {"managedFields": None, "resourceVersion": None}}


class EvaluationError(Exception):
    """An expression fails, or is too costly, for one job."""


class AbsentField(EvaluationError):
    pass


class Refused(EvaluationError):
    """The expression called `fail`, with a message for the job's owner."""


_ERRORS = {"Absent": AbsentField, "Refused": Refused, "Other": EvaluationError}


class Expression:
    def __init__(self, source: str, result_type: ResultType, variables: Mapping[str, str]) -> None:
        """Raises ValueError if it is malformed. Each variable must be checked by itself."""
        if len(source) > MAX_LENGTH:
            raise ValueError(f"may have at most {MAX_LENGTH:,} characters")
        program = Program(source, result_type, variables_needed(source, variables))
        self._program = orjson.dumps(program)
        if (error := _replies.get(self._program, b"").error) is not None:
            raise ValueError(error)

    def evaluate(self, job: Json) -> Any:
        """The result is the caller's own. Raises `EvaluationError`."""
        try:
            encoded = orjson.dumps(merged(job, _WITHOUT_BOOKKEEPING))
        except orjson.JSONEncodeError as error:
            raise EvaluationError(f"the job cannot be read: {error}") from None
        reply = _replies.get(self._program, encoded)
        if reply.error is not None:
            raise _ERRORS[reply.cause](reply.error)
        return reply.value


class _ReplyCache:
    """By content. A reconcile asks the same many times, and a costly job must cost only once."""

    def __init__(self, process: EvaluatorProcess) -> None:
        self._process = process
        self._lock = threading.Lock()
        self._replies: OrderedDict[bytes, bytes] = OrderedDict()
        self._size = 0

    def get(self, program: bytes, job: bytes) -> Reply:
        key = hashlib.sha256(program + job).digest()
        with self._lock:
            if (reply := self._replies.get(key)) is None:
                reply = self._replies[key] = self._process.ask(program, job)
                self._size += len(reply) + _BYTES_PER_ENTRY
            self._replies.move_to_end(key)
            while self._size > _CACHE_BYTES:
                self._size -= len(self._replies.popitem(last=False)[1]) + _BYTES_PER_ENTRY
        return Reply(**orjson.loads(reply))


_replies = _ReplyCache(EvaluatorProcess())
