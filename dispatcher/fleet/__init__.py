"""Connections to the workers: their health, their caches and what each has free."""
