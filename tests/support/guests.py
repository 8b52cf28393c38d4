"""Wasm guests for tests: built from the SDKs, or written as text. Each is made once a session.

`python -m tests.support.guests` rebuilds the plugin that ships in the package.
"""

import atexit
import hashlib
import os
import shutil
import subprocess
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import anyio
import wasmtime

from dispatcher.sandbox import programs

ROOT = Path(__file__).parents[2]
SDK = ROOT / "sdk"
SHIPPED_COST = ROOT / "dispatcher/wasm/builtin/cost.wasm"

_PACKAGES = {
    "rust": ["rust==1.96.0", "rust-std-wasm32-unknown-unknown==1.96.0"],
    "go": ["go-nocgo==1.26.3"],
}
_DEBIAN_CRATES = Path("/usr/share/cargo/registry")


@cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="dispatcher-guests-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def _cargo_home():
    """Cargo takes Debian's crates if they are installed, and else downloads them."""
    home = _scratch() / "cargo"
    home.mkdir()
    needed = tomllib.loads((SDK / "rust/Cargo.toml").read_text())["dependencies"]
    if all(any(_DEBIAN_CRATES.glob(f"{name}-[0-9]*")) for name in [*needed, "serde_derive"]):
        (home / "config.toml").write_text(
            'source.crates-io.replace-with = "debian"\n'
            f'source.debian.directory = "{_DEBIAN_CRATES}"\n'
        )
    return home


@cache
def _rust_sources():
    """A copy, so that no Cargo.lock in the checkout is read, or is left with Debian's versions."""
    copy, ignore = _scratch() / "sources", shutil.ignore_patterns("Cargo.lock", "target")
    for folder in "sdk/rust", "tests/sdk/guests/rust":
        shutil.copytree(ROOT / folder, copy / folder, ignore=ignore)
    return copy


def cargo(folder, *arguments):
    """Runs Cargo on the crate that is in that folder of the checkout."""
    return run_tool("rust", ["cargo", *arguments], _rust_sources() / folder.relative_to(ROOT))


@cache
def toolchain(language):
    """An environment with conda-forge's compiler, and none of this machine's settings for it."""
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        prefix = thread.submit(anyio.run, programs.install, language, _PACKAGES[language]).result()
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("CARGO", "RUST", "GO"))}
    paths = {_rust_sources() / "sdk": "sdk", _cargo_home(): "cargo", _DEBIAN_CRATES: "crates"}
    flags = [f"--remap-path-prefix={path}={shown}" for path, shown in paths.items()]
    environment = {
        **inherited,
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "CARGO_HOME": str(_cargo_home()),
        "CARGO_TARGET_DIR": str(_scratch() / "target"),
        "CARGO_BUILD_BUILD_DIR": str(_scratch() / "build"),  # so that `plugin test` shares it
        "CARGO_PROFILE_DEV_DEBUG": "0",
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
        "GOENV": "off",
        "GOFLAGS": "-buildvcs=false",
        "GOPROXY": "off",
        "GOTOOLCHAIN": "local",
        "GOWORK": "off",
    }
    for linker in prefix.glob("bin/*-conda-linux-gnu-cc"):  # for tests that run without wasm
        machine = linker.name.partition("-")[0].upper()
        environment[f"CARGO_TARGET_{machine}_UNKNOWN_LINUX_GNU_LINKER"] = str(linker)
    return environment


def run_tool(language, command, folder, **variables):
    done = subprocess.run(
        command, cwd=folder, env=toolchain(language) | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


@cache
def build(language, folder):
    """The module of the plugin whose source is in that folder."""
    if language == "rust":
        target = "wasm32-unknown-unknown"
        cargo(folder, "build", "--release", "--target", target)
        return _scratch() / "target" / target / "release" / f"{folder.name.replace('-', '_')}.wasm"
    module = _scratch() / f"go-{folder.name}.wasm"
    command = ["go", "build", "-buildmode=c-shared", "-trimpath", "-ldflags=-s", "-o", str(module)]
    run_tool("go", command, folder, GOOS="wasip1", GOARCH="wasm")
    return module


def example(language, name):
    return build(language, SDK / language / "examples" / name)


def own(language, name):
    """One that only tests and benchmarks use."""
    return build(language, ROOT / "tests/sdk/guests" / language / name)


def from_wat(text):
    module = _scratch() / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.wasm"
    module.write_bytes(wasmtime.wat2wasm(text))
    return module


_SHARED = """
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 4)
  (table $table 1 funcref)
  (func $recurse (call $recurse))
"""


def escaped(data):
    return "".join(f"\\{byte:02x}" for byte in data)


def native_guest(body, *, hook=2, answer=b"", imports=""):
    """A guest with one hook, by default `filter`. It runs `body`, then gives `answer`."""
    hooks = b"".join(n.to_bytes(4, "little") for n in (12, 9, 4, hook))
    return from_wat(f"""(module {imports} {_SHARED}
      (data (i32.const 1024) "{escaped(hooks)}")
      (data (i32.const 2048) "{escaped(len(answer).to_bytes(4, "little") + answer)}")
      (func (export "dispatcher_abi_version") (result i32) (i32.const 1))
      (func (export "dispatcher_buffer") (param i32) (result i32) (i32.const 131072))
      (func (export "dispatcher_call") (result i32)
        (if (i32.eqz (i32.load (i32.const 131072))) (then (return (i32.const 1024))))
        {body}
        (i32.const 2048)))""")


def kube_scheduler_guest(body, *, imports=""):
    """A guest whose `filter` runs `body`, then answers with a status that does not exist."""
    return from_wat(f"""(module {imports} {_SHARED}
      (func (export "filter") (result i32) {body} (i32.const 77)))""")


class Fault(NamedTuple):
    body: str
    cause: str
    """A pattern that the message must match."""


FAULTS = {
    "loops": Fault("(loop $again (br $again))", "ran out of (fuel|time)"),
    "loops through the host": Fault(
        "(loop $again (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))"
        " (br $again))",
        "ran out of time",
    ),
    "burns fuel": Fault(
        "(loop $again (memory.fill (i32.const 8192) (i32.const 0) (i32.const 16384)) (br $again))",
        "ran out of (fuel|time)",
    ),
    "sleeps": Fault(
        "(i64.store (i32.const 24) (i64.const 3600000000000))"
        "(drop (call $poll (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))",
        "tried to sleep",
    ),
    "traps": Fault("unreachable", "trapped .*unreachable"),
    "exits": Fault("(call $exit (i32.const 3))", "exited with code 3"),
    "overflows its stack": Fault("(call $recurse)", "stack exhausted"),
    "exhausts memory": Fault(
        "(loop $again (br_if $again (i32.ne (memory.grow (i32.const 64)) (i32.const -1))))"
        "unreachable",
        r"with 12\d MiB of memory in use \(the limit is 128 MiB\)",
    ),
    "returns nonsense": Fault("", "answered with"),
    "passes a wild pointer": Fault(
        "(drop (call $write (i32.const 1) (i32.const -8) (i32.const 1) (i32.const 0)))",
        "pointed outside its memory",
    ),
}


def misbehaving(fault, abi="native"):
    """A module that starts well, and causes one of `FAULTS` in every `filter`."""
    make = {"native": native_guest, "kube-scheduler": kube_scheduler_guest}[abi]
    return make(FAULTS[fault].body)


if __name__ == "__main__":
    SHIPPED_COST.write_bytes(example("rust", "cost").read_bytes())
