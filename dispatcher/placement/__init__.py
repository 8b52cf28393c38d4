"""Choosing a cluster for each job, the way kube-scheduler chooses a node. No I/O, and no clock.

`Scheduler` takes a `Request` and answers with a `Proposal`. It keeps the waiting jobs in `queue/`
and the workers in `cache/`, and ranks the workers with the `plugins/` that `framework/` runs.
"""

from dispatcher.placement.cache.cluster_info import ClusterFacts
from dispatcher.placement.cache.estimates import Estimate, EstimateRequest
from dispatcher.placement.cache.need_cache import NeedLookup
from dispatcher.placement.cache.running import RunningJob
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.framework.handle import Handle, build_handles
from dispatcher.placement.framework.interface import (
    MAX_SCORE,
    Code,
    CycleState,
    Plugin,
    PluginError,
    Point,
    PostFilterResult,
    PreFilterResult,
    Status,
    WaitingJob,
    WaitingJobs,
)
from dispatcher.placement.framework.ranking import Ranking
from dispatcher.placement.framework.registry import BadProfile, PluginRegistry
from dispatcher.placement.job import Job, PodSet
from dispatcher.placement.quota import Flavor, Quota, Room
from dispatcher.placement.request import (
    Mirror,
    MirrorState,
    Proposal,
    Prospect,
    Request,
)
from dispatcher.placement.scheduler import Scheduler

__all__ = [
    "MAX_SCORE",
    "BadProfile",
    "Cluster",
    "ClusterFacts",
    "Code",
    "CycleState",
    "Estimate",
    "EstimateRequest",
    "Flavor",
    "Handle",
    "Job",
    "Mirror",
    "MirrorState",
    "NeedLookup",
    "Plugin",
    "PluginError",
    "PluginRegistry",
    "PodSet",
    "Point",
    "PostFilterResult",
    "PreFilterResult",
    "Proposal",
    "Prospect",
    "Quota",
    "Ranking",
    "Request",
    "Room",
    "RunningJob",
    "Scheduler",
    "Snapshot",
    "Status",
    "WaitingJob",
    "WaitingJobs",
    "build_handles",
]
