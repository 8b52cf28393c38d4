"""Benchmarks. `make bench` runs those that docs/performance.md reports."""
