"""Choosing a cluster for each job, the way kube-scheduler chooses a node. No I/O, and no clock."""

from dispatcher.placement.cluster import Cluster
from dispatcher.placement.estimates import Answer, Question
from dispatcher.placement.fit import Fit, Room
from dispatcher.placement.handle import Handle, build_handles
from dispatcher.placement.job import Job
from dispatcher.placement.permits import WaitingJob, WaitingJobs
from dispatcher.placement.plugin import (
    CycleState,
    Plugin,
    PluginError,
    PluginFactory,
    Point,
    PostFilterResult,
    PreFilterResult,
)
from dispatcher.placement.pods import PodSet
from dispatcher.placement.quota import Flavor, Queue, Quota, ResourceGroup
from dispatcher.placement.ranking import Candidate, Ranking
from dispatcher.placement.registry import BadProfile, Registry
from dispatcher.placement.scheduling.request import Decision, Mirror, MirrorState, Prospect, Request
from dispatcher.placement.scheduling.scheduler import Scheduler
from dispatcher.placement.snapshot import Snapshot
from dispatcher.placement.status import MAX_SCORE, Code, Status
from dispatcher.placement.taints import Taint, Toleration
from dispatcher.placement.worker import DEVICE_CLASSES, ClusterFacts

__all__ = [
    "DEVICE_CLASSES",
    "MAX_SCORE",
    "Answer",
    "BadProfile",
    "Candidate",
    "Cluster",
    "ClusterFacts",
    "Code",
    "CycleState",
    "Decision",
    "Fit",
    "Flavor",
    "Handle",
    "Job",
    "Mirror",
    "MirrorState",
    "Plugin",
    "PluginError",
    "PluginFactory",
    "PodSet",
    "Point",
    "PostFilterResult",
    "PreFilterResult",
    "Prospect",
    "Question",
    "Queue",
    "Quota",
    "Ranking",
    "Registry",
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
