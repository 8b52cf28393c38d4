"""Talking to a Kubernetes API server. Objects stay JSON, and nothing here knows of Kueue."""

import os

# kubernetes-asyncio cannot be imported by a user without a home, as one in a container may be.
if os.path.expanduser("~") == "~":  # noqa: PTH111
    os.environ["HOME"] = "/"
