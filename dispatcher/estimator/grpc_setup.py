"""gRPC, set up for a process that logs JSON and starts credential plugins. Import it from here.

Its core takes these settings from the environment alone, once, as it loads.
"""

import os

# Our child processes exec at once. Fork handlers would stall each fork, and write to its stderr.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
# It would write a line to stderr for each failed handshake, which the caller reports anyway.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc
import grpc.aio

__all__ = ["grpc"]
