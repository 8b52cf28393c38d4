"""Turns a module into a plugin of the ABI that its exports show, or says why it is not a plugin."""

from collections.abc import Mapping
from functools import partial

import wasmtime

from dispatcher.settings.wasm import WasmArgs
from dispatcher.wasm import wasi
from dispatcher.wasm.errors import BadPlugin, GuestFault
from dispatcher.wasm.instance import HostFunction, Imports, Instance, signature_of
from dispatcher.wasm.kube_scheduler.plugin import KubeSchedulerPlugin
from dispatcher.wasm.limits import shortened
from dispatcher.wasm.native.plugin import NativePlugin
from dispatcher.wasm.plugin import WasmPlugin
from dispatcher.wasm.runtime import CompiledModule, WasmRuntime

_ABIS: tuple[type[WasmPlugin], ...] = (NativePlugin, KubeSchedulerPlugin)
_START_FUNCTIONS = {"_initialize": "()", "_start": "()"}


class ModuleLoader:
    def __init__(self) -> None:
        self._runtime = WasmRuntime()

    def load(self, name: str, code: bytes, args: WasmArgs) -> WasmPlugin:
        module, abi = self.compile(code)
        try:
            return abi(name, args, module, partial(self._instantiate, module.compiled))
        except GuestFault as fault:
            raise BadPlugin(f"at start it {fault}") from None

    def compile(self, code: bytes) -> tuple[CompiledModule, type[WasmPlugin]]:
        """Checks all that needs no `guestConfig`."""
        module = self._runtime.compile(code)
        exports = {each.name: _describe(each.type) for each in module.compiled.exports}
        abi = next((abi for abi in _ABIS if abi.recognises(exports)), None)
        if abi is None:
            raise BadPlugin(
                "it is not a placement plugin, since it exports neither dispatcher_abi_version nor "
                "a kube-scheduler hook such as filter or score; start from `dispatcher plugin new`"
            )
        _check_exports(exports, {"memory": "a memory", **_START_FUNCTIONS, **abi.EXPORTS})
        if missing := {"memory", *abi.REQUIRED_EXPORTS} - exports.keys():
            raise BadPlugin(f"it does not export {', '.join(sorted(missing))}")
        return module, abi

    def _instantiate(self, module: wasmtime.Module, imports: Imports) -> Instance:
        offered = {**wasi.IMPORTS, **imports}
        return Instance(self._runtime, module, [_resolve(each, offered) for each in module.imports])


def _check_exports(exports: Mapping[str, str], expected: Mapping[str, str]) -> None:
    for name, kind in expected.items():
        if exports.get(name, kind) != kind:
            raise BadPlugin(f"it exports {name} as {exports[name]}, which must be {kind}")


def _resolve(wanted: wasmtime.ImportType, offered: Imports) -> HostFunction:
    name, kind = shortened(f"{wanted.module}.{wanted.name}"), _describe(wanted.type)
    function = offered.get((wanted.module, wanted.name or ""))
    if function is None and wanted.module == wasi.MODULE:
        function = wasi.unsupported(kind)
    if function is None:
        raise BadPlugin(f"it imports {name}, which the dispatcher does not provide")
    if function.signature != kind:
        raise BadPlugin(f"it imports {name} as {kind}, which must be {function.signature}")
    return function


def _describe(extern: object) -> str:
    if isinstance(extern, wasmtime.FuncType):
        return signature_of(extern)
    return f"a {type(extern).__name__.removesuffix('Type').lower()}"
