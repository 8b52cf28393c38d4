"""The child process that compiles and evaluates. It ends when the dispatcher closes the pipe."""

import os
import re
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

import cel_expr_python.cel as cel
import orjson
from cel_expr_python.ext.ext_bindings import ExtBindings
from cel_expr_python.ext.ext_lists import ExtLists
from cel_expr_python.ext.ext_math import ExtMath
from cel_expr_python.ext.ext_optional import ExtOptional
from cel_expr_python.ext.ext_strings import ExtStrings

from dispatcher.cel import functions
from dispatcher.cel.protocol import (
    MAX_CPU_SECONDS,
    MAX_MEMORY_BYTES,
    MAX_RESULT_BYTES,
    OUT_OF_MEMORY,
    Program,
    Reply,
)
from dispatcher.kube.meta import without_nulls

_MAX_ERROR_LENGTH = 300
_RESULTS = {
    "bool": (bool, "true or false"),
    "int": (int, "a whole number"),
    "list": (list, "a list"),
}
# The library cannot hand these over, or take them back as a variable.
_CAUSES_BY_TYPE = {
    "optional_type": "gives an optional; end it with .orValue(...)",
    "duration": "gives a duration; convert it, as with .getSeconds()",
    "timestamp": "gives a timestamp; convert it, as with string(...)",
}

# The library has only text for an error.
_COMPILE_ERROR = re.compile(r"<input>:(\d+):(\d+): (.*?)(?: \(in container ''\))?$", re.MULTILINE)
_MISSING_KEY = re.compile(r'NOT_FOUND: Key not found in map : "?(.*?)"?', re.DOTALL)
_UNBOUND = re.compile(r'UNKNOWN: No value with name "(variables\.\w+)" found in Activation')
_STATUS_CODE = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")
_OUT_OF_ITERATIONS = "Iteration budget exceeded"
_OPTIONAL_RESULT = "Unimplemented type: 17"


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    _environment(())  # it imports more, which no job should pay for
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is in force, or the system has none
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    # Nothing handles it, so it ends the process even inside the library.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with suppress(EOFError, ConnectionError):
        while True:
            program, job = Program(**orjson.loads(connection.recv_bytes())), connection.recv_bytes()
            connection.send_bytes(_run(program, job) if job else orjson.dumps(_check(program)))


def _check(program: Program) -> Reply:
    try:
        with _limited():  # types can double with each step, as values can
            found = _compiled(program.source, tuple(program.variables)).return_type().name()
    except RuntimeError as error:
        if match := _COMPILE_ERROR.search(str(error)):
            line, column, cause = match.groups()
            return _error(f"{cause} (at {line}:{column} in the expression)")
        return _error(str(error))
    kind, *inner = re.findall(r"\w+", found.lower())
    if cause := next(filter(None, map(_CAUSES_BY_TYPE.get, (kind, *inner))), None):
        return _error(cause)
    if program.result_type != "dyn" and kind not in (program.result_type, "dyn"):
        return _error(f"must give {_RESULTS[program.result_type][1]}, not {kind}")
    return Reply()


def _run(program: Program, job: bytes) -> bytes:
    names = tuple(program.variables)
    variables = {name: _compiled(source, names) for name, source in program.variables.items()}
    expression = _compiled(program.source, names)
    with _limited():
        # As in a CRD's validation rules, a field that is null is absent.
        reply = _evaluate_all(expression, variables, without_nulls(orjson.loads(job)))
        wanted, words = _RESULTS.get(program.result_type, (None, ""))
        if wanted and reply.error is None and type(reply.value) is not wanted:
            reply = _error(f"it must give {words}")
        try:
            encoded = orjson.dumps(reply, option=orjson.OPT_SORT_KEYS)
        except orjson.JSONEncodeError:
            return orjson.dumps(_error("its result is not JSON"))
    if len(encoded) > MAX_RESULT_BYTES:
        return orjson.dumps(_error(f"its result is larger than {MAX_RESULT_BYTES >> 20} MiB"))
    return encoded


@contextmanager
def _limited() -> Iterator[None]:
    """The process ends at either limit, so that nothing which it leaked can fail the next job."""
    signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
    try:
        yield
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _evaluate_all(
    expression: cel.Expression, variables: dict[str, cel.Expression], job: object
) -> Reply:
    """A variable that fails stays unbound, so that it matters only where its value is used."""
    data, failed = {"job": job}, dict[str, Reply]()
    for name, each in variables.items():
        reply = _evaluate(each, data, failed)
        if reply.error is None:
            data[f"variables.{name}"] = reply.value
        else:
            failed[f"variables.{name}"] = reply
    return _evaluate(expression, data, failed)


def _evaluate(expression: cel.Expression, data: dict[str, Any], failed: dict[str, Reply]) -> Reply:
    try:
        result = expression.eval(data=data)
        value = result.plain_value()
    except (RuntimeError, SystemError, ValueError, TypeError, OverflowError) as error:
        if _OPTIONAL_RESULT in str(error.__cause__ or error):
            return _error(f"it {_CAUSES_BY_TYPE['optional_type']}")
        is_too_long = _OUT_OF_ITERATIONS in str(error)
        return _error("it needs 10,000 iterations or more" if is_too_long else str(error))
    if result.type() != cel.Type.ERROR:
        return Reply(value)
    text = str(value)
    if unbound := _UNBOUND.fullmatch(text):
        return failed[unbound[1]]
    if missing := _MISSING_KEY.fullmatch(text):
        return Reply(error=f"the job has no field {missing[1][:64]!r}", cause="Absent")
    if text.startswith(functions.REFUSAL):
        message = text.removeprefix(functions.REFUSAL)
        return Reply(error=message[:_MAX_ERROR_LENGTH], cause="Refused")
    return _error(text)


def _error(text: str) -> Reply:
    return Reply(error=_STATUS_CODE.sub("", text)[:_MAX_ERROR_LENGTH])


@cache
def _compiled(source: str, variables: tuple[str, ...]) -> cel.Expression:
    return _environment(variables).compile(source)


@cache
def _environment(variables: tuple[str, ...]) -> cel.Env:
    declared = {f"variables.{name}": cel.Type.DYN for name in variables}
    return cel.NewEnv(
        variables={"job": cel.Type.Map(cel.Type.STRING, cel.Type.DYN), **declared},
        functions=functions.declarations(),
        extensions=[ExtBindings(), ExtLists(), ExtMath(), ExtOptional(), ExtStrings()],
    )
