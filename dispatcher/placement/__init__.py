"""Choosing a cluster for each job, the way kube-scheduler chooses a node. No I/O, and no clock.

`Scheduler` takes a `Request` and answers with a `Decision`. It keeps the waiting jobs in `queue/`
and the workers in `cache/`, and ranks the workers with the `plugins/` that `framework/` runs.
"""

from dispatcher.kube.taints import Taint, Toleration
from dispatcher.placement.cache.cluster_info import DEVICE_CLASSES, ClusterFacts
from dispatcher.placement.cache.estimates import Estimate, EstimateRequest
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.framework.handle import Handle, build_handles
from dispatcher.placement.framework.interface import (
    MAX_SCORE,
    Code,
    CycleState,
    Plugin,
    PluginError,
    PluginFactory,
    Point,
    PostFilterResult,
    PreFilterResult,
    Status,
    WaitingJob,
    WaitingJobs,
)
from dispatcher.placement.framework.ranking import Candidate, Ranking
from dispatcher.placement.framework.registry import BadProfile, PluginRegistry
from dispatcher.placement.job import Job, PodSet
from dispatcher.placement.quota import Fit, Flavor, Queue, Quota, ResourceGroup, Room
from dispatcher.placement.request import Decision, Mirror, MirrorState, Prospect, Request
from dispatcher.placement.scheduler import Scheduler

__all__ = [
    "DEVICE_CLASSES",
    "MAX_SCORE",
    "BadProfile",
    "Candidate",
    "Cluster",
    "ClusterFacts",
    "Code",
    "CycleState",
    "Decision",
    "Estimate",
    "EstimateRequest",
    "Fit",
    "Flavor",
    "Handle",
    "Job",
    "Mirror",
    "MirrorState",
    "Plugin",
    "PluginError",
    "PluginFactory",
    "PluginRegistry",
    "PodSet",
    "Point",
    "PostFilterResult",
    "PreFilterResult",
    "Prospect",
    "Queue",
    "Quota",
    "Ranking",
    "Request",
    "ResourceGroup",
    "Room",
    "Scheduler",
    "Snapshot",
    "Status",
    "Taint",
    "Toleration",
    "WaitingJob",
    "WaitingJobs",
    "build_handles",
]
