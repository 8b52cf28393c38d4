"""A light stand-in for a manager and its workers, so that the dispatcher can be measured alone.

One process plays every API server, and Kueue's part on each for Jobs of one Pod and one CPU. It
checks no credentials and no schemas, and plays no eviction. `control` has what drives it.
"""
