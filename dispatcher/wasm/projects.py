"""A plugin author's folder: starting one from a template, and building it."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from dispatcher.wasm.errors import BadPlugin

MODULE = "plugin.wasm"
_RUST_TARGET = "wasm32-unknown-unknown"
# The SDKs are in no registry, so each project gets a copy.
_SDK_PARTS = {"rust": ("Cargo.toml", "src"), "go": ("go.mod", "placement")}


def create(folder: Path, language: str) -> None:
    sdk = _sdk_folder()
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BadPlugin(f"{folder} already exists; name a new or empty folder")
        _copy(sdk / "templates" / language, folder)
        _copy(sdk / "templates" / "dispatcher.yaml", folder / "dispatcher.yaml")
        for part in _SDK_PARTS[language]:
            _copy(sdk / language / part, folder / "sdk" / part)
    except OSError as error:
        raise BadPlugin(f"cannot write to {folder}: {error.strerror}") from None


def module_of(path: Path) -> Path:
    """The file itself, or what a folder builds. The compiler's messages go to the user."""
    return _build(path) if os.path.isdir(path) else path  # noqa: PTH112 - Path.is_dir may raise


def _build(folder: Path) -> Path:
    if (folder / "Cargo.toml").is_file():
        _build_rust(folder)
    elif (folder / "go.mod").is_file():
        command = ["go", "build", "-buildmode=c-shared", "-trimpath", "-ldflags=-s", "-o", MODULE]
        _compile(command, folder, "Go 1.24 or later", {"GOOS": "wasip1", "GOARCH": "wasm"})
    else:
        raise BadPlugin(f"{folder} has no Cargo.toml or go.mod; start with `dispatcher plugin new`")
    return folder / MODULE


def _build_rust(folder: Path) -> None:
    command = ["cargo", "build", "--release", "--target", _RUST_TARGET, "--target-dir", "target"]
    _compile(command, folder, f"Rust 1.85 or later with `rustup target add {_RUST_TARGET}`", {})
    built = list(folder.glob(f"target/{_RUST_TARGET}/release/*.wasm"))
    if len(built) != 1:
        raise BadPlugin(
            f"{folder / 'target'} holds {len(built)} modules where one was expected; "
            'set crate-type = ["cdylib"], and run `cargo clean` after renaming the crate'
        )
    # In one step, so that a dispatcher that watches the file never reads half of it.
    Path(shutil.copy(built[0], folder / "target" / MODULE)).replace(folder / MODULE)


def _compile(
    command: Sequence[str], folder: Path, needs: str, variables: Mapping[str, str]
) -> None:
    if not shutil.which(command[0]):
        raise BadPlugin(f"{command[0]} is not on the PATH; install {needs}")
    if subprocess.run(command, cwd=folder, env={**os.environ, **variables}).returncode:
        raise BadPlugin(f"`{command[0]} build` failed, as it says above; it needs {needs}")


def _sdk_folder() -> Path:
    """A wheel has it in this package, and a checkout at its root."""
    packaged = Path(__file__).with_name("sdk")
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "sdk"


def _copy(source: Path, destination: Path) -> None:
    """Contents alone: an installation's files may be read-only."""
    if source.is_dir():
        for child in source.iterdir():
            _copy(child, destination / child.name)
    else:
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)
