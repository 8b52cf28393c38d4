"""The names of virtual Nodes, and of the role that owns them. The chart derives the same."""

import hashlib
import re

_MAX_NAME_LENGTH = 253
_DIGEST_LENGTH = 10


def name_prefix(origin: str) -> str:
    """The chart's admission policy knows our Nodes by it."""
    return re.sub(r"[^a-z0-9]+", "-", origin.lower()) + "-"


def role_name(origin: str) -> str:
    """Of the ClusterRole that the chart has while `remotePods` is on."""
    return f"{name_prefix(origin)}virtual-nodes"


def node_name(origin: str, cluster: str) -> str:
    """Pods stay bound to it for life, so it must never change."""
    name = name_prefix(origin) + cluster
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    digest = hashlib.sha256(cluster.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{name[: _MAX_NAME_LENGTH - _DIGEST_LENGTH - 1].rstrip('.-')}-{digest}"
