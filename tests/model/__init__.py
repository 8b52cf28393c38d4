"""A seeded random walk over one job, its manager and its workers, driven by the real observer,
decision and executor.

    python -m tests.model SEED               prints that walk, step by step
    MODEL_WALKS=100000 pytest tests/model    soaks

`walk` is the place to start reading. `invariants` says what must hold, and `assumptions` when.
"""
