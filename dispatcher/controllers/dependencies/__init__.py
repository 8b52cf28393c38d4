"""Sends the ConfigMaps and Secrets that a job names to its worker, and takes them away again."""

from dispatcher.controllers.dependencies.controller import DependencyController, Undeliverable

__all__ = ["DependencyController", "Undeliverable"]
