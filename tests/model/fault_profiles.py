"""Which faults a walk suffers from, and how often.

All faults at once get nowhere, since each undoes what another has set up. So a walk has only a
few: some at random, or those that are known to conspire.
"""

from dataclasses import dataclass, replace

from tests.model import faults as f
from tests.model.kinds import BATCH_JOB


@dataclass(frozen=True, slots=True)
class FaultProfile:
    faults: tuple
    """One that is named twice is twice as likely."""
    opening: tuple = ()
    """Faults at the very start."""
    plot: tuple = ()
    """Faults for the first lulls, in order, which lead far sooner than chance does."""
    fault_rate: float = 0.05
    race_rate: float = 0.15
    """Of a fault, or the job's end, just ahead of one of the dispatcher's writes."""
    end_rate: float = 0.02
    hang_rate: float = 0
    landing_rate: float = 0.01
    stall_rate: float = 0.05
    stock_rate: float = 0.1

    def hang_rate_of(self, request):
        """A copy's creation is the one that can do harm."""
        return self.hang_rate * (3 if request.creates_a_copy else 0.5)


_OUTAGE = (f.partition, f.partition, f.time_passes, f.outage_lasts, f.worker_returns)
_EVICTIONS = (f.manager_evicts, f.worker_evicts)
_FAMILIES = (
    _OUTAGE,
    (f.token_expires, f.kubeconfig_is_swapped, f.outage_lasts, f.worker_returns),
    (f.manager_is_cut_off, f.outage_lasts, f.network_returns),
    (f.partition, f.worker_is_declared_dead, f.worker_returns),
    (f.creates_time_out,),
    (f.manager_evicts,),
    (f.worker_evicts,),
    (f.stale_preemption,),
    (f.mirror_breaks,),
    (f.workload_is_deleted,),
    (f.job_is_deleted,),
    (f.mirror_is_deleted, f.copy_is_deleted),
    (f.pod_fails, f.priority_changes),
    (f.config_changes, f.placement_changes),
    (f.another_owner_takes_a_name, f.second_manager_takes_a_name, f.worker_refuses),
    (f.crash,),
    (f.second_leader, f.leader_freezes),
    (f.copy_watches_lag, f.worker_queues_lag),
)

LONG_OUTAGE = FaultProfile(
    (*_OUTAGE, f.crash, f.pod_fails),
    plot=(f.pod_fails, f.partition, f.outage_lasts, f.worker_returns),
)
EVICTION_IN_OUTAGE = FaultProfile(
    (*_OUTAGE, f.manager_evicts, f.crash), plot=(f.partition, f.crash, f.manager_evicts)
)
_FALSE_ALARM = FaultProfile((f.crash, f.pod_fails), end_rate=0.005)
EXPIRED_TOKEN = replace(_FALSE_ALARM, plot=(f.token_expires, f.outage_lasts, f.worker_returns))
SWAP = replace(_FALSE_ALARM, plot=(f.kubeconfig_is_swapped, f.outage_lasts, f.worker_returns))
ISOLATION = replace(_FALSE_ALARM, plot=(f.manager_is_cut_off, f.outage_lasts, f.network_returns))
UNSEEN_DELETION = FaultProfile(_OUTAGE, plot=(f.partition, f.crash, f.workload_is_deleted))
EVICTIONS = FaultProfile(
    (*_EVICTIONS, f.stale_preemption, f.crash, f.pod_fails), plot=(f.manager_evicts,), race_rate=0.5
)
TWO_LEADERS = FaultProfile(
    (f.manager_evicts, f.placement_changes, f.leader_loses_the_manager, f.leader_loses_the_manager),
    opening=(f.second_leader, f.leader_freezes),
    stall_rate=0.15,
    end_rate=0.04,
)
LATE_COPIES = FaultProfile(
    (f.manager_evicts, f.placement_changes, f.worker_queues_lag),
    plot=(f.manager_evicts,),
    opening=(f.copy_watches_lag,),
    hang_rate=0.2,
    landing_rate=0.001,
    end_rate=0.005,
)
DELETIONS = FaultProfile(
    (f.workload_is_deleted, f.worker_queues_lag),
    opening=(
        f.second_leader,
        f.copy_watches_lag,
    ),
    plot=(f.workload_is_deleted,),
    race_rate=0.5,
    hang_rate=0.2,
)
OTHER_OWNERS = FaultProfile(
    (
        f.another_owner_takes_a_name,
        f.second_manager_takes_a_name,
        f.worker_refuses,
        f.manager_evicts,
    ),
    fault_rate=0.2,
)
REPEATED_DELETIONS = FaultProfile(
    (f.workload_is_deleted,), race_rate=0.5, end_rate=0.1, stall_rate=0.15
)
TAKEOVER = FaultProfile((*_EVICTIONS, f.crash), stock_rate=1, stall_rate=0.1)
FENCES = FaultProfile(
    (f.fence_moves, f.fence_moves, *_EVICTIONS, f.crash),
    plot=(f.fence_moves,) * 3,
    race_rate=0.5,
    end_rate=0.005,
)
_NAMED = (
    LONG_OUTAGE,
    EVICTION_IN_OUTAGE,
    EXPIRED_TOKEN,
    SWAP,
    ISOLATION,
    UNSEEN_DELETION,
    EVICTIONS,
    TWO_LEADERS,
    LATE_COPIES,
    DELETIONS,
    REPEATED_DELETIONS,
    OTHER_OWNERS,
    TAKEOVER,
)

# For the kinds that Kueue does not know.
UNANSWERED_CREATES = FaultProfile(
    (*_EVICTIONS, f.crash, f.workload_is_deleted, f.mirror_is_deleted, f.a_minute_passes),
    race_rate=0.5,
    hang_rate=0.2,
    landing_rate=0.001,
    end_rate=0.005,
)
CREATES_OF_THE_PAST = replace(UNANSWERED_CREATES, faults=(f.crash, f.workload_is_deleted))
UNSEEN_COPIES = replace(
    UNANSWERED_CREATES,
    faults=(f.workload_is_deleted, f.a_minute_passes),
    opening=(f.copy_watches_lag,),
)
REPEATED_CREATES = replace(
    UNSEEN_COPIES,
    faults=(f.pod_fails,),
    plot=(f.a_minute_passes,) * 2,
    hang_rate=0.25,
    end_rate=0.1,
)
RESIZES = FaultProfile(
    (f.job_is_resized, f.job_is_resized, f.manager_evicts, f.crash), fault_rate=0.1
)
LOST_HOLD = FaultProfile(
    (f.hold_is_taken_off, f.leader_loses_the_manager, f.manager_evicts, f.crash), end_rate=0.005
)
LOST_HOLD_WHILE_RUNNING = replace(
    LOST_HOLD, faults=(*_EVICTIONS, f.crash), plot=(f.hold_is_taken_off,)
)
NEVER_HELD = replace(LOST_HOLD, opening=(f.hold_is_taken_off,))
_ONLY_CUSTOM = (
    UNANSWERED_CREATES,
    CREATES_OF_THE_PAST,
    UNSEEN_COPIES,
    REPEATED_CREATES,
    RESIZES,
    LOST_HOLD,
    LOST_HOLD_WHILE_RUNNING,
    NEVER_HELD,
)
_CUSTOM_NAMED = (*_NAMED, *_ONLY_CUSTOM * 2)
_CUSTOM_FAMILIES = (*_FAMILIES, *[(f.job_is_resized,)] * 2, (f.hold_is_taken_off,))


def any_profile(random, kind):
    is_custom = kind is not BATCH_JOB
    all_families = _CUSTOM_FAMILIES if is_custom else _FAMILIES
    if random.random() < 0.5:
        named = random.choice(_CUSTOM_NAMED if is_custom else _NAMED)
        return replace(named, faults=(*named.faults, *random.choice(all_families)))
    families = random.sample(all_families, random.randint(2, 5))
    return FaultProfile(
        tuple(fault for family in families for fault in family),
        fault_rate=random.choice((0.02, 0.05, 0.1)),
        end_rate=random.choice((0.01, 0.03, 0.1)),
        hang_rate=random.choice((0, 0, 0.1, 0.3)),
        stall_rate=random.choice((0, 0.05, 0.1)),
    )
