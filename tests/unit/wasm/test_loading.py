"""From a plugin's arguments to a running guest, or to one clear refusal."""

import hashlib
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dispatcher.placement import PluginError
from dispatcher.wasm import limits, sources
from tests.support.guests import SHIPPED_COST, from_wat, kube_scheduler_guest, native_guest
from tests.support.placing import NAME, fleet, verdicts

COST = SHIPPED_COST.read_bytes()
MEMORY = '(memory (export "memory") 1)'
FILTER = '(func (export "filter") (result i32) (i32.const 0))'
VERSION = '(func (export "dispatcher_abi_version") (result i32) (i32.const 2))'
CALLS = """(func (export "dispatcher_buffer") (param i32) (result i32) (i32.const 0))
           (func (export "dispatcher_call") (result i32) (i32.const 0))"""


class Modules(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.send_response(404 if path == "/absent" else 200)
        if path == "/huge":
            self.send_header("Content-Length", str(2**40))
        self.end_headers()
        with suppress(ConnectionError):
            if path == "/cost.wasm":
                self.wfile.write(COST)
            while path == "/endless":
                self.wfile.write(bytes(limits.MIB))
            while path == "/drip" and not self.server.stopping.wait(0.02):
                self.wfile.write(b"\0")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), Modules) as server:
        server.stopping = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.stopping.set()
        server.shutdown()


def is_cost(plugin):
    return verdicts(plugin, fleet(a={"price": "1"}, b={"price": "4"})) == {"a": 100, "b": 25}


def test_the_same_module_loads_from_anywhere(factory, address, monkeypatch):
    monkeypatch.chdir(SHIPPED_COST.parent)
    digest = hashlib.sha256(COST).hexdigest().upper()
    for url in ("builtin://cost", f"file://{SHIPPED_COST}", "file://cost.wasm"):
        assert is_cost(factory(NAME, {"guestURL": url}))
    assert is_cost(factory(NAME, {"guestURL": f"http://{address}/cost.wasm", "sha256": digest}))


def test_the_args_of_other_plugins_are_left_alone(factory):
    assert factory(NAME, {"weights": {"cpu": 1}}) is None


def test_wasmtime_is_not_imported_until_a_plugin_needs_it():
    script = """
import sys
import dispatcher.cli.commands.plugin
from dispatcher.wasm import WasmFactory
WasmFactory()("other", {"key": 1})
sys.exit("wasmtime" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ({"guestUrl": "builtin://cost"}, "args.guestUrl: unknown key; did you mean guestURL?"),
        ({"guestPath": "a", "sha265": ""}, "args.sha265: unknown key; did you mean sha256?"),
        ({"guestConfig": ""}, "exactly one of guestURL and guestPath"),
        ({"guestPath": "a", "guestURL": "file://a"}, "exactly one of guestURL and guestPath"),
        ({"guestURL": "cost.wasm"}, "args.guestURL: must start with one of builtin://, file://"),
        ({"guestURL": "https://"}, "args.guestURL: names no host"),
        ({"guestPath": "a", "guestConfig": [1]}, "must be a string or a mapping"),
        ({"guestPath": "a", "guestConfig": {"n": 2**70}}, "cannot be written as JSON"),
        ({"guestPath": "a", "guestConfig": "\udcff"}, "args.guestConfig: must be UTF-8"),
        ({"guestPath": "a", "logSeverity": 4}, "args.logSeverity"),
        ({"guestPath": "a", "sha256": "abc"}, "args.sha256"),
        ({"guestURL": "builtin://../cost"}, "no such plugin is built in; choose from cost"),
        ({"guestURL": "builtin://cost", "sha256": "0" * 64}, "not what args.sha256 says"),
    ],
)
def test_bad_args_are_explained(factory, args, problem):
    with pytest.raises(PluginError, match=re.escape(problem)):
        factory(NAME, args)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: None, "there is no such file"),
        (lambda path: path.mkdir(), "it is not a regular file"),
        (os.mkfifo, "it is not a regular file"),
        (lambda path: path.write_text(""), "it is not a WebAssembly module"),
        (lambda path: path.write_text("(module)"), "it is not a WebAssembly module"),
        (lambda path: path.write_bytes(COST[:5000]), "it is not a valid wasm32 core module"),
        (lambda path: path.write_bytes(COST.ljust(limits.MODULE_BYTES + 1)), "than 32 MiB"),
    ],
)
def test_a_file_that_is_no_module_is_refused_by_name(load, tmp_path, make, problem):
    path = tmp_path / "plugin.wasm"
    make(path)
    with pytest.raises(PluginError, match=f"^cannot load {re.escape(str(path))}: .*{problem}.*$"):
        load(path)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        (MEMORY, "it is not a placement plugin"),
        (f'{MEMORY} (func (export "bind") (result i32) (i32.const 0))', "not a placement plugin"),
        (FILTER, "it does not export memory"),
        (f"{MEMORY} {VERSION}", "it does not export dispatcher_buffer, dispatcher_call"),
        (f"{MEMORY} {VERSION} {CALLS}", "asked for version 2 of the ABI; this dispatcher has 1"),
        (f'{MEMORY} (func (export "filter"))', "exports filter as (), which must be () -> i32"),
        (f'(import "env" "f" (func)) {MEMORY} {FILTER}', "imports env.f, which the dispatcher"),
        (f'(import "k8s.io/klog" "log" (func)) {MEMORY} {FILTER}', "must be (i32, i32, i32)"),
        (f'(memory (export "memory") 1 1 shared) {FILTER}', "not a valid wasm32 core module"),
        (f'(memory (export "memory") i64 1) {FILTER}', "not a valid wasm32 core module"),
        (f"{MEMORY} (memory 1) {FILTER}", "not a valid wasm32 core module"),
        (f'{MEMORY} {FILTER} (func (export "_start") unreachable)', "at start it trapped"),
    ],
)
def test_a_module_that_is_no_plugin_is_refused_by_name(load, fields, problem):
    module = from_wat(f"(module {fields})")
    with pytest.raises(PluginError, match=f"{module.name}: .*{re.escape(problem)}"):
        load(module)


def test_a_native_guest_must_name_a_hook_that_exists(load):
    with pytest.raises(PluginError, match="named no hook"):
        load(native_guest("", hook=999))


@pytest.mark.parametrize(
    ("path", "problem"),
    [("absent", "HTTP 404"), ("huge", "larger than 32 MiB"), ("endless", "larger than 32 MiB")],
)
def test_a_failed_download_is_explained_without_its_credentials(factory, address, path, problem):
    with pytest.raises(PluginError, match=f"http://{address}/{path}: .*{problem}") as caught:
        factory(NAME, {"guestURL": f"http://user:secret@{address}/{path}?token=secret"})
    assert "secret" not in str(caught.value)


def test_a_download_that_drips_meets_its_deadline(factory, address, monkeypatch):
    monkeypatch.setattr(sources, "DOWNLOAD_SECONDS", 0.2)
    with pytest.raises(PluginError, match=r"took more than 0\.2 s"):
        factory(NAME, {"guestURL": f"http://{address}/drip"})


def test_https_does_not_fall_back_to_plain_text(factory, address):
    with pytest.raises(PluginError, match="the download failed") as caught:
        factory(NAME, {"guestURL": f"https://{address}/cost.wasm?token=secret"})
    assert "secret" not in str(caught.value)


def test_a_module_is_compiled_once_for_each_content(load, tmp_path):
    path = tmp_path / "plugin.wasm"
    path.write_bytes(COST)
    first = load(SHIPPED_COST).module.compiled
    assert load(path).module.compiled is first
    path.write_bytes(kube_scheduler_guest("").read_bytes())
    assert load(path).ABI == "kube-scheduler"


def test_each_change_of_a_file_is_reported_once_even_after_a_failed_load(factory, load, tmp_path):
    path = tmp_path / "plugin.wasm"
    with pytest.raises(PluginError):
        load(path)
    assert factory.files_changed() == []
    path.write_bytes(COST)
    assert (factory.files_changed(), factory.files_changed()) == ([path], [])
    path.unlink()
    assert factory.files_changed() == [path]


def test_a_link_that_moves_is_a_change(factory, load, tmp_path):
    link = tmp_path / "plugin.wasm"
    link.symlink_to(SHIPPED_COST)
    load(link)
    link.unlink()
    link.symlink_to(kube_scheduler_guest(""))
    assert factory.files_changed() == [link]
