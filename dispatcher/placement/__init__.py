"""Choosing a worker for a job. Nothing here does I/O or reads a clock."""
