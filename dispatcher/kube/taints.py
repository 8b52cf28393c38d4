"""Taints and tolerations, from a Kubernetes object or as `kubectl taint` spells them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from dispatcher.kube.resources import Json

_MAX_LENGTH = 4096
_SYNTAX = re.compile(
    r"(?P<key>[A-Za-z0-9][\w./-]*)(?:=(?P<value>[\w.-]*))?"
    r"(?::(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?",
    re.ASCII,
)


class BadTaint(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str
    effect: str

    @classmethod
    def from_json(cls, taint: Json) -> "Taint":
        return cls(taint["key"], taint.get("value", ""), taint["effect"])

    @property
    def forbids(self) -> bool:
        return self.effect != "PreferNoSchedule"

    def is_tolerated(self, tolerations: Iterable["Toleration"]) -> bool:
        return any(
            each.key in ("", self.key)
            and each.value in (None, self.value)
            and each.effect in ("", self.effect)
            for each in tolerations
        )

    def __str__(self) -> str:
        value = f"={self.value}" if self.value else ""
        return f"{self.key}{value}:{self.effect}"


@dataclass(frozen=True, slots=True)
class Toleration:
    """An empty key or effect matches any, and so does a value of `None`."""

    key: str
    value: str | None
    effect: str

    def as_json(self) -> Json:
        test = {"operator": "Exists"} if self.value is None else {"value": self.value}
        return {"key": self.key, "effect": self.effect, **test}

    @classmethod
    def from_json(cls, toleration: Json) -> "Toleration":
        # Lt and Gt are taken to match: to rule a worker out wrongly would strand the job.
        exact = (toleration.get("operator") or "Equal") == "Equal"
        value = toleration.get("value", "") if exact else None
        return cls(toleration.get("key", ""), value, toleration.get("effect", ""))


def parse_taints(text: str) -> tuple[Taint, ...]:
    """From `key[=value]:effect`, comma-separated."""
    parsed = parse_tolerations(text)
    for each in parsed:
        if not each.effect:
            raise BadTaint(f"{each.key[:64]!r} needs an effect, such as :NoSchedule")
    return tuple(Taint(each.key, each.value or "", each.effect) for each in parsed)


def parse_tolerations(text: str) -> tuple[Toleration, ...]:
    """From `key[=value][:effect]`, comma-separated."""
    if len(text) > _MAX_LENGTH:
        raise BadTaint(f"it may have at most {_MAX_LENGTH} characters")
    return tuple(_parse(part.strip()) for part in text.split(",") if part.strip())


def _parse(text: str) -> Toleration:
    match = _SYNTAX.fullmatch(text)
    if not match:
        raise BadTaint(f"{text[:64]!r} is not of the form key=value:NoSchedule")
    return Toleration(match["key"], match["value"], match["effect"] or "")
