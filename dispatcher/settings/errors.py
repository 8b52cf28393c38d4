"""The error that bad input raises, and its wording. It never quotes a value: any may be secret."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple, TypeAlias

from pydantic import ValidationError
from pydantic_core import PydanticCustomError


class ConfigurationError(Exception):
    """Its message is complete: where, what is wrong and, if that is not plain, what to do."""


def nearest_word(typed: str, valid: Iterable[str]) -> str | None:
    words = {word.lower(): word for word in valid}
    matches = get_close_matches(typed[:100].lower(), words, n=1)
    return words[matches[0]] if matches else None


def advice_on(typed: str, valid: Iterable[str]) -> str:
    """The nearest valid word, or else all of them."""
    words = list(dict.fromkeys(valid))
    nearest = nearest_word(typed, words)
    return f"did you mean {nearest}?" if nearest else f"use one of {', '.join(words)}"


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


def error_at(path: KeyPath, cause: str) -> PydanticCustomError:
    """For a section's validator to raise, so that the error names a key within and its line."""
    return PydanticCustomError("inner_key", "{cause}", {"path": path, "cause": cause})


def first_problem(error: ValidationError) -> Problem:
    """pydantic's first finding, in the words of someone who writes the file."""
    found = error.errors()[0]
    path = tuple(step for step in found["loc"] if step != "[key]")
    context = found.get("ctx", {})
    match found["type"]:
        case "unknown_key":
            return Problem((*path, context["key"]), found["msg"])
        case "inner_key":
            return Problem((*path, *context["path"]), context["cause"])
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
