"""The declarative adapters that installed packages ship, for an entry's `use`.

An entry point names a package, and each YAML file in it is an adapter of the file's name.
"""

from importlib.metadata import entry_points
from importlib.resources import as_file, files
from importlib.resources.abc import Traversable

from dispatcher.settings.documents import Document, read_documents
from dispatcher.settings.errors import ConfigurationError, advice_on

ENTRY_POINT_GROUP = "dispatcher.declarative_adapters"


def shipped_names() -> list[str]:
    return sorted(_files())


def read_shipped(name: object) -> Document:
    """Raises ValueError if there is none of that name."""
    found = _files()
    if not isinstance(name, str) or name not in found:
        raise ValueError(f"no such adapter is installed; {advice_on(str(name), sorted(found))}")
    first, *others = found[name]
    if others:
        raise ValueError(f"both {first} and {others[0]} are installed. Rename or uninstall one")
    with as_file(first) as path:
        documents = read_documents(path)
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise ConfigurationError(f"{first}: must hold the keys of one entry of adapters.custom")
    return documents[0]


def _files() -> dict[str, list[Traversable]]:
    found: dict[str, list[Traversable]] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        for file in files(entry.module).iterdir():
            if file.name.endswith(".yaml"):
                found.setdefault(file.name.removesuffix(".yaml"), []).append(file)
    return found
