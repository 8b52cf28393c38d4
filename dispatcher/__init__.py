"""Dispatch Kueue's jobs from a manager cluster to worker clusters."""
