"""Quota automation: a manager's ClusterQueue gets the sum of what its workers have."""
