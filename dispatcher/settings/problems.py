"""Puts pydantic's findings into a file author's words. Values stay out: they may be secret."""

import re
from typing import NamedTuple, TypeAlias

from pydantic import ValidationError

from dispatcher.settings.section import advice_on

KeyPath: TypeAlias = tuple[str | int, ...]

_CAUSES = {
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "dict_type": "must be a mapping of keys to values",
    "extra_forbidden": "unknown key",
    "int_from_float": "must be a whole number",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "list_type": "must be a list",
    "missing": "is required",
    "model_type": "must be a mapping of keys to values",
    "string_too_short": "must not be empty",
    "string_type": "must be text; put it in quotes",
    "tuple_type": "must be a list",
}


class Problem(NamedTuple):
    path: KeyPath
    cause: str


def first_problem(error: ValidationError) -> Problem:
    found = error.errors()[0]
    path = tuple(step for step in found["loc"] if step != "[key]")
    context = found.get("ctx", {})
    match found["type"]:
        case "unknown_key":
            return Problem((*path, context["key"]), found["msg"])
        case "value_error":
            return Problem(path, str(context["error"]))
        case "greater_than_equal":
            return Problem(path, f"must be at least {context['ge']}")
        case "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            return Problem(path, f"unknown value; {advice_on(str(found['input']), choices)}")
        case kind:
            return Problem(path, _CAUSES.get(kind, found["msg"].replace("Input should", "must")))


def spell(path: KeyPath) -> str:
    """Such as `placement.profiles[0].strategy`, with odd characters escaped."""
    steps = (f"[{s}]" if isinstance(s, int) else f".{ascii(s[:100])[1:-1]}" for s in path)
    return "".join(steps).removeprefix(".")
