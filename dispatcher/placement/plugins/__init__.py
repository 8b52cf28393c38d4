"""The built-in plugins. A new one is listed in `DEFAULT_WEIGHTS` if it is on by default.

A refusal is unresolvable if the scheduler sees every edit that could lift it. `pre_filter` and
`pre_score` only save work, since a profile may leave them out.
"""

from dispatcher.placement.framework.interface import Plugin
from dispatcher.placement.plugins.affinity import (
    AvoidFailed,
    ClusterAffinity,
    ConfigOrder,
    JobGroup,
    TaintToleration,
)
from dispatcher.placement.plugins.capacity import (
    Backlog,
    DeviceClasses,
    KindServed,
    LeastAllocated,
    MostAllocated,
    QueueActive,
    QuotaFit,
    SmallestQuota,
)
from dispatcher.placement.plugins.order import FairOrder
from dispatcher.placement.plugins.pods_fit import PodsFit
from dispatcher.placement.plugins.tiers import Tiers

DEFAULT_WEIGHTS: dict[type[Plugin], int] = {
    FairOrder: 1,
    ClusterAffinity: 3,
    TaintToleration: 3,
    JobGroup: 1,
    KindServed: 1,
    QueueActive: 1,
    QuotaFit: 1,
    AvoidFailed: 10,
    SmallestQuota: 1,
    LeastAllocated: 1,
    Backlog: 1,
}
"""The plugins that are on by default, in the order in which they run."""

BUILT_IN: tuple[type[Plugin], ...] = (
    *DEFAULT_WEIGHTS,
    DeviceClasses,
    MostAllocated,
    ConfigOrder,
    PodsFit,
    Tiers,
)
