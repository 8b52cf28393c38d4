"""Karmada's scheduler-estimator protocol: how many pods fit on a worker's nodes."""
