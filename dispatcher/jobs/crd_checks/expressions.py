"""Which fields do an adapter's expressions select? The CEL library shows no syntax tree."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from dispatcher.kube.crd import StructuralSchema
from dispatcher.settings.custom_adapter import CustomAdapter
from dispatcher.settings.errors import spell
from dispatcher.settings.field_paths import FieldPath
from dispatcher.telemetry.findings import Finding, warning

_TEXT = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|//.*""")
_FIELDS = r"((?:\s*\.\??[A-Za-z_]\w*\b(?!\s*\())+)"
_FROM_JOB = re.compile(rf"(?<![\w.])job{_FIELDS}")
_FROM_ANYTHING = re.compile(_FIELDS)
_VARIABLE = re.compile(r"(?<![\w.])variables\.\w+")
_WORD = re.compile(r"\w+")
_TYPO_SIMILARITY = 0.8


def read_by(expression: str) -> list[FieldPath]:
    """The fields that it selects straight from `job`."""
    return [tuple(_WORD.findall(each)) for each in _FROM_JOB.findall(_TEXT.sub("''", expression))]


def check(entry: CustomAdapter, schema: StructuralSchema) -> Iterator[Finding]:
    """For the fields that `read_by` leaves out. What holds them is unknown, so it goes by name."""
    if _takes_any_field(schema):
        return
    fields = list(_fields_in(schema))
    names = {name for name, _ in fields}
    open_names = {"metadata", *(name for name, field in fields if _takes_any_field(field))}
    sources = {spell(path): source for path, source, _ in entry.sources()}
    # Any text may be a key of a map that an expression makes.
    texts = {text[1:-1] for source in sources.values() for text in _TEXT.findall(source)}
    words = {word for source in sources.values() for word in _WORD.findall(source)}
    for key, source in sources.items():
        for name in _selected_by(source, open_names):
            if name in names or name in texts or name in ("apiVersion", "kind", "metadata"):
                continue
            as_long = [each for each in names if abs(len(each) - len(name)) <= 1]
            nearest = get_close_matches(name, as_long, n=1, cutoff=_TYPO_SIMILARITY)
            # A value that came from an open field may have any name, so only a near miss counts.
            if nearest or words.isdisjoint(open_names):
                yield warning(
                    f"{key} selects a field {name}, which is nowhere in the CRD",
                    f"Did you mean {nearest[0]}?" if nearest else f"Correct {key}",
                )


def _selected_by(expression: str, open_names: set[str]) -> Iterator[str]:
    """Up to the first open field of each path."""
    code = _FROM_JOB.sub("job", _VARIABLE.sub("variable", _TEXT.sub("''", expression)))
    for path in _FROM_ANYTHING.findall(code):
        for name in _WORD.findall(path):
            yield name
            if name in open_names:
                break


def _fields_in(schema: StructuralSchema) -> Iterator[tuple[str, StructuralSchema]]:
    yield from schema.properties.items()
    for child in (*schema.properties.values(), schema.items, schema.additional_properties):
        if isinstance(child, StructuralSchema):
            yield from _fields_in(child)


def _takes_any_field(schema: StructuralSchema) -> bool:
    return _takes_any_field(schema.items) if schema.items else schema.child("") is not None
