"""Adds a worker to the fleet, takes it out of service, and removes it."""
