"""Notices changes to files by polling: a mounted ConfigMap changes by a swap of symbolic links."""

from pathlib import Path


class FileWatch:
    def __init__(self, *files: Path) -> None:
        self._stamps: dict[Path, object] = {}
        self.add(*files)

    def add(self, *files: Path) -> None:
        """Add a file before reading it, so that no edit is missed."""
        self._stamps |= {file: _stamp(file) for file in files}

    def changed(self) -> list[Path]:
        """The files that have changed, come or gone since they were last looked at."""
        changed = [file for file, stamp in list(self._stamps.items()) if _stamp(file) != stamp]
        self.add(*changed)
        return changed


def _stamp(file: Path) -> object:
    try:
        found = file.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
