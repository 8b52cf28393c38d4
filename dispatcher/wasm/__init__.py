"""The WebAssembly host for placement plugins. Importing the package does not load wasmtime."""

from dispatcher.wasm.factory import WasmFactory

__all__ = ["WasmFactory"]
