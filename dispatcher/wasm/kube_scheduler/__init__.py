"""The ABI of kube-scheduler-wasm-extension: a call for each node, which pulls what it needs."""
