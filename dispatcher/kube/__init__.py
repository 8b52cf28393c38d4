"""Talking to a Kubernetes API server. Objects stay JSON, and nothing here knows of Kueue."""
