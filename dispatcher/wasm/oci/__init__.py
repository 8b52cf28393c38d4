"""Plugins in OCI registries. Only `client` and `transport` import oras, which is slow to import."""
