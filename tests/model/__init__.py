"""A seeded random walk over one job, its manager and its workers, driven by the real observer,
decision and executor, and for the `kinds` that Kueue does not know by the real queueing controller.

    python -m tests.model KIND SEED          prints that walk, step by step
    MODEL_WALKS=100000 pytest tests/model    soaks, with so many walks of each kind

`walk` is the place to start reading. `invariants` says what must hold, and `assumptions` when.
"""
