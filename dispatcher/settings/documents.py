"""Reads YAML and JSON files of any content, with errors that name the file and the line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dispatcher import yamltree
from dispatcher.settings.errors import ConfigurationError, KeyPath, first_problem, spell

MAX_BYTES = 4 << 20

M = TypeVar("M", bound=BaseModel)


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
        return [Document(file, root) for root in yamltree.parse(content)]
    except yamltree.BadYaml as error:
        raise ConfigurationError(f"{file}:{error.line}: {error.cause}") from None


def _child(node: yamltree.YamlNode, step: str | int) -> yamltree.YamlNode | None:
    """A model that also takes a key in lower case reports it in its usual spelling."""
    return node.children.get(step) or node.children.get(str(step).lower())
