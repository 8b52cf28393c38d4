"""Ways to take one mechanism out. Each is given pytest's `monkeypatch`, and returns a `decide`."""

import math
from dataclasses import replace

from dispatcher.controllers.workload.decision import claimed, ended, job_status, removal, unclaimed
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    Delete,
    Plan,
    SetClaim,
)
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState
from dispatcher.fleet.fences import Fences
from dispatcher.fleet.identity import Identity
from dispatcher.fleet.ownership import Ownership
from dispatcher.kueue import mirroring, names
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Workload
from tests.model import process
from tests.model.process import WORKER_LOST_TIMEOUT
from tests.model.requests import Client
from tests.unit.controllers.workload.decision.objects import with_status


def an_eviction_erases_the_claim(patch):
    def mutated(observed):
        workload = observed.workload
        claim = workload and Claim.on(workload)
        if claim and claim.attempt != workload.attempt:
            others = [c for c in workload.status["conditions"] if c["type"] != names.CLAIMED]
            workload = Workload(with_status(workload.json, conditions=others))
        return decide(replace(observed, workload=workload))

    return mutated


def an_unreachable_worker_is_lost_at_once(patch):
    patch.setattr(ObservedState, "is_lost", lambda _, remote: not remote.is_reachable)
    return decide


def a_worker_that_answers_is_lost(patch):
    def overdue_at(observed, remote):
        is_given_up = remote.outage and observed.job and observed.job.on_worker_lost == "Retry"
        return remote.outage.since + WORKER_LOST_TIMEOUT if is_given_up else math.inf

    patch.setattr(ObservedState, "overdue_at", overdue_at)
    return decide


def a_job_is_given_up_with_nowhere_to_go(patch):
    return lambda observed: decide(replace(observed, has_alternative=True))


def the_fence_is_not_checked_before_a_create(patch):
    patch.setattr(Fences, "require_open", lambda *_: None)
    return decide


def any_cluster_passes_for_the_worker(patch):
    patch.setattr(Identity, "matches", lambda known, found: True)
    return decide


def the_managers_mark_is_ignored(patch):
    patch.setattr(Ownership, "is_ours", lambda *_: True)
    return decide


def only_a_copy_leads_to_a_job_without_workload(patch):
    patch.setattr(process, "decide_without_workload", lambda *_: Plan())
    return decide


def wait_is_ignored(patch):
    patch.setattr(ManagerJob, "on_worker_lost", "Retry")
    return decide


def a_returning_copy_takes_the_claim(patch):
    """As in stock, where the earliest admission wins."""

    def mutated(observed):
        claim = observed.workload and Claim.on(observed.workload)
        for remote in observed.remotes.values() if claim and claim.stands else ():
            if remote.copies and remote.is_reachable and remote.cluster != claim.cluster:
                return Plan.of(SetClaim(replace(claim, cluster=remote.cluster)))
        return decide(observed)

    return mutated


def attempts_are_not_told_apart(patch):
    patch.setattr(Workload, "attempt", 0)
    return decide


def results_are_not_saved_first(patch):
    for stage in (claimed, job_status, ended):
        patch.setattr(stage, "save_result", lambda job, remote: ())
    return decide


def a_workload_without_checks_takes_no_result(patch):
    patch.setattr(f"{decide.__module__}.can_take_result", lambda job, remote: False)
    return decide


def the_origin_is_ignored(patch):
    patch.setattr(mirroring, "has_origin", lambda obj, origin: True)
    return decide


def worker_actions_remove_nothing(patch):
    def mutated(observed):
        plan = decide(observed)
        return replace(
            plan, worker_actions={c: _without(Delete, s) for c, s in plan.worker_actions.items()}
        )

    return mutated


def a_job_without_copy_stays_active(patch):
    for stage in (claimed, unclaimed, removal):
        patch.setattr(stage, "show_inactive", lambda job, **_: ())
    return decide


def nothing_wakes_by_the_clock(patch):
    return lambda observed: replace(decide(observed), wake_at=math.inf)


def a_worker_not_yet_heard_is_lost(patch):
    def is_lost(observed, remote):
        is_unheard = remote.outage and remote.outage.since == math.inf
        return is_unheard or observed.now >= observed.lost_at(remote)

    patch.setattr(ObservedState, "is_lost", is_lost)
    return decide


def the_manager_is_not_confirmed(patch):
    return never(ConfirmManager)


def the_worker_is_not_confirmed(patch):
    return never(ConfirmWorker)


def deletions_name_no_version(patch):
    delete = Client.delete
    patch.setattr(
        Client, "delete", lambda client, resource, obj, **_: delete(client, resource, obj)
    )
    return decide


def the_last_claims_worker_is_forgotten(patch):
    def forgetful(observed, workload, job, released):
        return unclaimed.decide_unclaimed(observed, workload, job, released=None)

    patch.setattr(f"{decide.__module__}.decide_unclaimed", forgetful)
    return decide


def only_a_cached_copy_holds_a_claim_up(patch):
    def holds_up(stage, remote):
        return remote.copies and not stage.observed.is_lost(remote)

    patch.setattr(unclaimed._Unclaimed, "_may_run_an_earlier_copy", holds_up)
    return decide


def never(kind, decide=decide):
    def mutated(observed):
        plan = decide(observed)
        worker_actions = {
            cluster: _without(kind, steps) for cluster, steps in plan.worker_actions.items()
        }
        return replace(plan, steps=_without(kind, plan.steps), worker_actions=worker_actions)

    return mutated


def _without(kind, steps):
    return tuple(action for action in steps if not isinstance(action, kind))
