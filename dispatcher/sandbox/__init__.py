"""A local fleet of real API servers, for the demo, the tests and the benchmarks."""

from dispatcher.sandbox.cluster import SandboxCluster
from dispatcher.sandbox.host import SandboxError
from dispatcher.sandbox.sandbox import Sandbox

__all__ = ["Sandbox", "SandboxCluster", "SandboxError"]
