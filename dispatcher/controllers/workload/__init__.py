"""The Workload controller: `observer` reads the caches, `decision` plans, `executor` acts."""
