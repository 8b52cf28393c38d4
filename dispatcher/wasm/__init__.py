"""The WebAssembly host for placement plugins."""
