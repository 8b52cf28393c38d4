"""Metrics and events. This package listens to the controllers, and none of them waits for it."""
