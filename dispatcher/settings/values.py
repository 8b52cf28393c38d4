"""The types of single values: durations, counts, addresses, paths, names and label selectors.

The context of a validation is the folder of the file being read, or None for Python's values.
"""

import re
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from fractions import Fraction
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from dispatcher.settings.section import Section

_LONGEST_SECONDS = 100 * 365 * 24 * 3600
_UNITS = {
    "h": Fraction(3600),
    "m": Fraction(60),
    "s": Fraction(1),
    "ms": Fraction(1, 10**3),
    "us": Fraction(1, 10**6),
    "\N{MICRO SIGN}s": Fraction(1, 10**6),
    "\N{GREEK SMALL LETTER MU}s": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
}
_TERM = rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})(ms|{'|'.join(_UNITS)})"
_DURATION = re.compile(rf"\+?(?:{_TERM}){{1,8}}")
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]*)):([0-9]{1,5})")
_NOT_A_DURATION = "must be a duration of zero or more with its unit, such as 90s or 1h30m"
_NOT_AN_ADDRESS = 'must be an address such as ":8080" or "127.0.0.1:8080", or "0" for off'


def parse_duration(text: str) -> float:
    """Seconds, from the form that Go and Kubernetes use."""
    if text == "0":
        return 0.0
    if not _DURATION.fullmatch(text):
        raise ValueError(_NOT_A_DURATION)
    return float(sum(Fraction(number) * _UNITS[unit] for number, unit in re.findall(_TERM, text)))


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    rest = f"{seconds:.9f}".rstrip("0").rstrip(".")
    terms = (f"{hours}h", f"{minutes}m", f"{rest}s")
    return "".join(term for term in terms if term[:-1] != "0") or "0s"


def _seconds(value: object, info: ValidationInfo) -> float:
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool) and not info.context:
        seconds = value  # in a file, a bare 15 could as well mean minutes
    else:
        seconds = parse_duration(str(value))
    if not 0 <= seconds <= _LONGEST_SECONDS:
        raise ValueError("must be between 0s and 100 years")
    return float(seconds)


def at_least(least: str, *, or_zero: bool = False) -> AfterValidator:
    """For a duration. `or_zero` is for one whose zero means "off" or "at once"."""

    def check(seconds: float) -> float:
        if seconds < parse_duration(least) and (seconds or not or_zero):
            raise ValueError(f"must be at least {least}{', or 0s' if or_zero else ''}")
        return seconds

    return AfterValidator(check)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


class Address(NamedTuple):
    """Where to listen. An empty host means every interface."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: object) -> Address | None:
    if value is None or str(value) == "0":
        return None
    match = _ADDRESS.fullmatch(str(value))
    if not match or int(match[3]) > 65535:
        raise ValueError(_NOT_AN_ADDRESS)
    return Address(match[1] or match[2], int(match[3]))


def connectable_ip(text: str) -> str:
    with suppress(ValueError):
        if not (address := ip_address(text)).is_unspecified:
            return str(address)
    raise ValueError("must be one IP address without a port, such as 10.0.0.7")


def beside_the_file(path: str | Path, info: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise ValueError("is not a valid path")
    return Path(info.context or "", path)


def _path(value: object, info: ValidationInfo) -> Path:
    if not value or not isinstance(value, str | Path):
        raise ValueError("must be a path")
    return beside_the_file(value, info)


def none_if_empty(value: object) -> object:
    return None if value == "" else value


def _spelled_as(form: re.Pattern[str], message: str) -> WithJsonSchema:
    """Text of that form, or a zero. Editors and the chart show `message` for anything else."""
    text = {"type": "string", "pattern": f"^(?:0|{form.pattern})$", "errorMessage": message}
    return WithJsonSchema({"anyOf": [text, {"const": 0}]})


Duration = Annotated[
    float,
    PlainValidator(_seconds),
    PlainSerializer(format_duration),
    _spelled_as(_DURATION, _NOT_A_DURATION),
]
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Count = Annotated[Integer, Field(ge=1)]
BindAddress = Annotated[
    Address | None,
    PlainValidator(_address),
    PlainSerializer(lambda address: str(address or 0), return_type=str),
    _spelled_as(_ADDRESS, _NOT_AN_ADDRESS),
]
IpAddress = Annotated[str, AfterValidator(connectable_ip)]
Folder = Annotated[Path, BeforeValidator(_path)]
File = Folder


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


def unique(attribute: str) -> AfterValidator:
    """For a list of sections, in which no two may have the same value of that attribute."""

    def check(sections: tuple[Section, ...]) -> tuple[Section, ...]:
        for name, count in Counter(getattr(each, attribute) for each in sections).items():
            if count > 1:
                raise ValueError(f"{name!r} is listed more than once")
        return sections

    return AfterValidator(check)


class LabelRequirement(Section):
    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is tested."""
    values: tuple[LabelValue, ...] = ()
    """For In and NotIn, the values to compare with."""

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        needed = self.operator in ("In", "NotIn")
        if needed != bool(self.values):
            raise ValueError(f"{self.operator} {'needs' if needed else 'takes no'} values")
        return self


class LabelSelector(Section):
    match_labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Labels that must all be present, with these values."""
    match_expressions: tuple[LabelRequirement, ...] = ()
    """Requirements that must all hold."""

    def as_json(self) -> dict[str, Any]:
        """As Kubernetes spells it. It is empty if it selects everything."""
        return self.model_dump(mode="json", exclude_defaults=True)
