"""Sends what a job needs to its worker: its Namespace and LocalQueue, and what its Pods name."""

from dispatcher.controllers.dependencies.controller import DependencyController
from dispatcher.controllers.dependencies.sync import Undeliverable

__all__ = ["DependencyController", "Undeliverable"]
