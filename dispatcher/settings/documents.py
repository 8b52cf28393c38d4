"""Reads YAML and JSON files as people save them, for any kind of content."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dispatcher import yamltree
from dispatcher.settings.errors import BadYaml, ConfigurationError, KeyPath, first_problem, spell

MAX_BYTES = 4 << 20

M = TypeVar("M", bound=BaseModel)

_BY_MARK = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_MARK_AT_LINE_START = re.compile("^\ufeff", re.MULTILINE)  # also inside, where files were joined
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_ESCAPE = re.compile(r"\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Document:
    """One document of a file. Aliases share their objects, so copy `value` before changing it."""

    file: Path
    root: yamltree.YamlNode

    @property
    def value(self) -> Any:
        return self.root.value

    @property
    def folder(self) -> Path:
        return self.file.absolute().parent

    def line_of(self, path: KeyPath) -> int:
        """The line of that key, or of the nearest thing around it that is there."""
        node = self.root
        for step in path:
            if (child := _child(node, step)) is None:
                break
            node = child
        return node.line

    def error(self, path: KeyPath, cause: str) -> ConfigurationError:
        key = f" {spell(path)}:" if path else ""
        return ConfigurationError(f"{self.file}:{self.line_of(path)}:{key} {cause}")

    def validate(self, model: type[M]) -> M:
        """The whole document as that model."""
        try:
            return model.model_validate(self.value, context=self.folder)
        except ValidationError as error:
            raise self.error(*first_problem(error)) from None


def read_documents(file: Path) -> list[Document]:
    """Every document that is not empty."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"cannot read {file}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise ConfigurationError(f"{file}: a file may be at most {MAX_BYTES >> 20} MiB")
    try:
        return [Document(file, root) for root in parse(content)]
    except BadYaml as error:
        raise ConfigurationError(f"{file}:{error.line}: {error.cause}") from None


def parse(content: bytes) -> list[yamltree.YamlNode]:
    """The same for what is not in a file. The caller limits its size."""
    text = _MARK_AT_LINE_START.sub("", _decode(content))
    if control := _CONTROL_CHARACTER.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise BadYaml(line, f"control character U+{ord(control[0]):04X} is not allowed")
    if _JSON_START.match(text):
        text = _JSON_ESCAPE.sub(_join_surrogates, text)
    return [root for root in yamltree.parse(text) if root.value is not None]


def _decode(content: bytes) -> str:
    encoding = next((name for mark, name in _BY_MARK if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and 0 in content[:2]:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise BadYaml(line, f"this is not {encoding.upper()} text; save it as UTF-8") from None


def _join_surrogates(escape: re.Match[str]) -> str:
    """JSON spells an emoji as two escapes, which is the one thing in it that YAML refuses."""
    return bytes.fromhex(escape[1] + escape[2]).decode("utf-16-be") if escape[1] else escape[0]


def _child(node: yamltree.YamlNode, step: str | int) -> yamltree.YamlNode | None:
    """A model that also takes a key in lower case reports it in its usual spelling."""
    return node.children.get(step) or node.children.get(str(step).lower())
