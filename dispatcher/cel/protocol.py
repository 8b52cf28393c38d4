"""What the dispatcher and the evaluator's process agree on.

A request is two messages of JSON: a `Program`, and then a job, or nothing to check the program
without running it. The reply is one `Reply`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

MAX_CPU_SECONDS = 0.5
MAX_MEMORY_BYTES = 256 << 20
MAX_RESULT_BYTES = 1 << 20

OUT_OF_MEMORY = 3
"""An exit status of the process."""

ResultType: TypeAlias = Literal["bool", "int", "list", "dyn"]

_VARIABLE = re.compile(r"\bvariables\.(\w+)")


@dataclass(frozen=True, slots=True)
class Program:
    source: str
    result_type: ResultType
    variables: dict[str, str]
    """The source of each variable that it needs, after those that the variable needs."""


@dataclass(frozen=True, slots=True)
class Reply:
    value: Any = None
    error: str | None = None
    cause: Literal["Absent", "Refused", "Other"] = "Other"
    """Absent if the job lacks a field that was read. Refused if the program called `fail`."""


def variables_needed(source: str, variables: Mapping[str, str]) -> dict[str, str]:
    """In the order of `Program.variables`. Raises ValueError if one depends on itself."""
    needed: dict[str, str] = {}

    def visit(text: str, within: tuple[str, ...]) -> None:
        for name in _VARIABLE.findall(text):
            if name in within:
                raise ValueError(f"variable {name} depends on itself")
            if name in variables and name not in needed:
                visit(variables[name], (*within, name))
                needed[name] = variables[name]

    visit(source, ())
    return needed
