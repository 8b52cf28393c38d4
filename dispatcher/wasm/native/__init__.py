"""Our own ABI: one call for each hook, over all clusters. docs/wasm-abi.md specifies it."""
