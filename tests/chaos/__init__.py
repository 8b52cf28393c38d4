"""Jobs on real API servers, under a seeded storm of faults. Run it with `python -m tests.chaos`.

`script` says what will happen, `faults` does it, `watcher` records what the servers saw, and
`judge` says whether that was acceptable. `run` ties them together.
"""
