"""Label selectors, from their text form or their object form."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dispatcher.kube.resources import Json

MAX_LENGTH = 4096

_KEY = r"(?P<key>[A-Za-z0-9][A-Za-z0-9_./-]*)"
_VALUE = r"[A-Za-z0-9_.-]*"
_EXISTENCE = re.compile(rf"(?P<operator>!?)\s*{_KEY}")
_COMPARISON = re.compile(rf"{_KEY}\s*(?P<operator>==|=|!=|<|>)\s*(?P<values>{_VALUE})")
_VALUES = rf"\s*+{_VALUE}\s*+(?:,\s*+{_VALUE}\s*+)*"
_MEMBERSHIP = re.compile(rf"{_KEY}\s+(?P<operator>in|notin)\s*\((?P<values>{_VALUES})\)")
_COMMA_BETWEEN_REQUIREMENTS = re.compile(r",(?![^()]*\))")
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_OPERATORS = {
    "": "Exists",
    "!": "DoesNotExist",
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


class BadSelector(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.operator not in _OPERATORS.values():
            raise BadSelector(f"{self.operator!r} is not a selector's operator")
        if self.operator in ("Gt", "Lt") and not _INTEGER.fullmatch(",".join(self.values)):
            raise BadSelector(f"{self.key!r} must be compared with one whole number")

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        excess = int(value) - int(self.values[0])
        return excess > 0 if self.operator == "Gt" else excess < 0


@dataclass(frozen=True, slots=True)
class Selector:
    """All of its requirements must hold, so an empty selector matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Selector":
        """From the form that `kubectl --selector` takes."""
        if len(text) > MAX_LENGTH:
            raise BadSelector(f"a selector may have at most {MAX_LENGTH} characters")
        parts = _COMMA_BETWEEN_REQUIREMENTS.split(text) if text.strip() else []
        return cls(tuple(_parse_requirement(part.strip()) for part in parts))

    @classmethod
    def from_json(cls, selector: Json) -> "Selector":
        """From a LabelSelector, or the `matchExpressions` of a node selector's term."""
        labels: Mapping[str, str] = selector.get("matchLabels") or {}
        expressions: Iterable[Json] = selector.get("matchExpressions") or ()
        exact = (Requirement(key, "In", (value,)) for key, value in labels.items())
        general = (
            Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
            for each in expressions
        )
        return cls((*exact, *general))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


def _parse_requirement(text: str) -> Requirement:
    if match := _EXISTENCE.fullmatch(text):
        return Requirement(match["key"], _OPERATORS[match["operator"]])
    if match := _COMPARISON.fullmatch(text) or _MEMBERSHIP.fullmatch(text):
        values = tuple(value.strip() for value in match["values"].split(","))
        return Requirement(match["key"], _OPERATORS[match["operator"]], values)
    raise BadSelector(f"{text!r} is not a requirement such as tier=spot or zone in (a,b)")
