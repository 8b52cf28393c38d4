"""Kubernetes' rules for names and labels, and the label selector built from them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dispatcher.settings.section import Section

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_LABEL_VALUE = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def _rule(pattern: str, longest: int, description: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > longest or not re.fullmatch(pattern, text):
            raise ValueError(f"must be {description}, of at most {longest} characters")
        return text

    return AfterValidator(check)


Name = Annotated[str, Field(min_length=1)]
NamespaceName = Annotated[str, _rule(_LABEL, 63, "a name in lower-case letters, digits and '-'")]
ObjectName = Annotated[
    str, _rule(_SUBDOMAIN, 253, "a name in lower-case letters, digits, '-' and '.'")
]
# It leaves room for the names that are derived from it.
WorkerName = Annotated[
    str, _rule(_SUBDOMAIN, 200, "a name in lower-case letters, digits, '-' and '.'")
]
LabelKey = Annotated[
    str, _rule(rf"(?:{_SUBDOMAIN}/)?{_LABEL_VALUE}", 317, "a label's key such as acme.example/team")
]
LabelValue = Annotated[
    str,
    _rule(rf"(?:{_LABEL_VALUE})?", 63, "a label's value: letters and digits, with '-_.' inside"),
]
# The rule for a Job's spec.managedBy.
ControllerName = Annotated[
    str,
    _rule(
        rf"{_SUBDOMAIN}/[A-Za-z0-9/._~%!$&'()*+,;=:-]+",
        63,
        "a domain and a path, such as acme.example/dispatcher",
    ),
]


def require_unique(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{name!r} is listed more than once")


class LabelRequirement(Section):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[LabelValue, ...] = ()

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        needed = self.operator in ("In", "NotIn")
        if needed != bool(self.values):
            raise ValueError(f"{self.operator} {'needs' if needed else 'takes no'} values")
        return self


class LabelSelector(Section):
    match_labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    match_expressions: tuple[LabelRequirement, ...] = ()

    def as_json(self) -> dict[str, Any]:
        """As Kubernetes spells it. It is empty if it selects everything."""
        return self.model_dump(mode="json", exclude_defaults=True)
