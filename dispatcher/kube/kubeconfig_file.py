"""Reads and edits one kubeconfig file. Errors never quote it, since any part may be a secret.

kubernetes-asyncio's own reader fails on an empty or UTF-16 file, has no limit on aliases, and
quotes whole entries in its errors.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from dispatcher import yamltree
from dispatcher.kube.credentials import read_file
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.resources import Json

MAX_BYTES = 1 << 20

Kind = Literal["cluster", "user", "context"]
KINDS: tuple[Kind, ...] = ("cluster", "user", "context")


@dataclass(frozen=True, slots=True)
class Entry:
    """A cluster, a user or a context."""

    name: str
    settings: Json = field(repr=False)
    file: Path | None = None

    @property
    def folder(self) -> str:
        """Where its relative paths start."""
        return str(self.file.parent) if self.file else ""


def parse(text: bytes) -> Json:
    if len(text) > MAX_BYTES:
        raise BadCredentials(f"the kubeconfig is larger than {MAX_BYTES >> 20} MiB")
    try:
        roots = yamltree.parse(text)
    except yamltree.BadYaml as error:
        problem = f"the kubeconfig is not valid YAML at line {error.line}"
        raise BadCredentials(problem if error.quotes else f"{problem}: {error.cause}") from None
    document = roots[0].value if roots else {}
    if not isinstance(document, dict):
        raise BadCredentials("the kubeconfig's top level is not a mapping")
    for kind in KINDS:
        listed = document.get(f"{kind}s") or []
        if not (isinstance(listed, list) and all(_is_entry(each, kind) for each in listed)):
            raise BadCredentials(f"the kubeconfig's {kind}s are not a list of mappings")
    return document


def read(file: Path) -> Json:
    text = read_file(file)
    try:
        return parse(text)
    except BadCredentials as error:
        raise BadCredentials(f"{file}: {error}") from None


def entries(document: Json, kind: Kind, file: Path | None) -> Iterator[Entry]:
    for each in document.get(f"{kind}s") or ():
        yield Entry(str(each.get("name", "")), given(each.get(kind) or {}), file)


def given(settings: Json) -> Json:
    """kubectl takes a setting that is empty as absent."""
    return {key: value for key, value in settings.items() if value not in (None, "")}


@contextmanager
def malformed_as(setting: str) -> Iterator[None]:
    """Wraps code that reads a setting. pydantic's own errors would quote the values."""
    try:
        yield
    except ValidationError as error:
        where = ".".join([setting, *map(str, error.errors()[0]["loc"])])
        raise BadCredentials(f"the kubeconfig's {where} is missing or malformed") from None
    except (AttributeError, KeyError, TypeError):
        raise BadCredentials(f"the kubeconfig's {setting} is malformed") from None


@contextmanager
def editing(file: Path) -> Iterator[Json]:
    """Writes to the lock file that kubectl respects, then renames that over the file."""
    file = file.resolve()
    lock = file.with_name(f"{file.name}.lock")
    try:
        before = file.stat()
        lock.touch(0o600, exist_ok=False)
        try:
            document = read(file)
            yield document
            lock.write_bytes(yamltree.dump(document).encode())
            lock.chmod(before.st_mode)
            with suppress(PermissionError):
                os.chown(lock, before.st_uid, before.st_gid)
            lock.replace(file)
        except BaseException:
            lock.unlink()
            raise
    except OSError as error:
        raise BadCredentials(f"cannot write {error.filename or file}: {error.strerror}") from None


def _is_entry(entry: Any, kind: Kind) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(kind) or {}, dict)
