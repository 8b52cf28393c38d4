"""A local fleet of real API servers, for the demo, the tests and the benchmarks."""

from dispatcher.sandbox.cluster import Cluster
from dispatcher.sandbox.errors import SandboxError
from dispatcher.sandbox.sandbox import Sandbox

__all__ = ["Cluster", "Sandbox", "SandboxError"]
