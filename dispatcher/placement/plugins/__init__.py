"""The built-in plugins.

Their refusals are unresolvable wherever the scheduler sees every edit that could lift one. None
relies on its `pre_filter` or `pre_score`, which a profile may leave out: these only save work.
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
from dispatcher.placement.plugins.pods_fit import PodsFit

DEFAULT_WEIGHTS: dict[type[Plugin], int] = {
    ClusterAffinity: 3,
    TaintToleration: 3,
    JobGroup: 1,
    KindServed: 1,
    QueueActive: 1,
    QuotaFit: 1,
    AvoidFailed: 10,
    LeastAllocated: 1,
    Backlog: 1,
}
"""The plugins that are on by default, in the order in which they run."""

YIELDING: tuple[type[Plugin], ...] = (PodsFit, SmallestQuota)
"""An installed plugin may be older than these, so it keeps its name if it has one of theirs."""

BUILT_IN: tuple[type[Plugin], ...] = (
    *DEFAULT_WEIGHTS,
    DeviceClasses,
    MostAllocated,
    ConfigOrder,
    *YIELDING,
)
