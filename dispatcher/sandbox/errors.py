"""What the sandbox raises. Each message is meant for the user, as it is."""

import importlib
from types import ModuleType


class SandboxError(Exception):
    """The sandbox cannot be started, or cannot do what was asked."""


def import_extra(module: str) -> ModuleType:
    """Imports a library that comes only with the `sandbox` extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SandboxError(
            f"the sandbox needs the Python module {error.name}, which is not installed; "
            "in the project's folder, run: pip install '.[sandbox]'"
        ) from None
