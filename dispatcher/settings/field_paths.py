"""Paths to a job's fields, as a declarative adapter writes them."""

import re
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

FieldPath: TypeAlias = tuple[str, ...]

EACH = "*"
"""The step that stands for every item of a list, or every value of a mapping."""

_UNESCAPED_DOT = re.compile(r"(?<!\\)\.")
_MAX_STEPS = 32


def _split(text: object) -> FieldPath:
    if not isinstance(text, str):
        raise ValueError("must be a path such as spec.template")
    path = tuple(step.replace(r"\.", ".") for step in _UNESCAPED_DOT.split(text.removeprefix(".")))
    if not all(path) or re.search(r"[\[\]\s]", text):
        raise ValueError(f"must be names joined by dots, with {EACH} for each item of a list")
    if len(path) > _MAX_STEPS:
        raise ValueError(f"may have at most {_MAX_STEPS} steps")
    return path


def spell_path(path: FieldPath) -> str:
    return ".".join(step.replace(".", r"\.") for step in path)


def _under(root: str) -> AfterValidator:
    def check(path: FieldPath) -> FieldPath:
        if path[0] != root or len(path) < 2:
            raise ValueError(f"must start with {root}, as in {root}.{path[-1]}")
        return path

    return AfterValidator(check)


def _check_single(path: FieldPath) -> FieldPath:
    if EACH in path:
        raise ValueError(f"must name one field, without {EACH}")
    return path


def is_label(path: FieldPath) -> bool:
    return path[:2] in (("metadata", "labels"), ("metadata", "annotations")) and len(path) == 3


def _check_in_copy(path: FieldPath) -> FieldPath:
    if not is_label(path) and (len(path) < 2 or path[0] in ("metadata", "status", EACH)):
        raise ValueError("must be a label, an annotation, or inside spec or a field that is kept")
    return path


AnyPath = Annotated[
    FieldPath, BeforeValidator(_split, json_schema_input_type=str), PlainSerializer(spell_path)
]
InStatus = Annotated[AnyPath, _under("status")]
OneInSpec = Annotated[AnyPath, _under("spec"), AfterValidator(_check_single)]
OneInStatus = Annotated[InStatus, AfterValidator(_check_single)]
InCopy = Annotated[AnyPath, AfterValidator(_check_in_copy)]
OneInCopy = Annotated[InCopy, AfterValidator(_check_single)]
