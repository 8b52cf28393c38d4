"""Without any one of its mechanisms, the decision breaks the invariant that it is for."""

import pytest

from tests.model import custom_kind_mutations as custom
from tests.model import fault_profiles as profiles
from tests.model import mutations
from tests.model.invariants import Invariant, Violation
from tests.model.kinds import BATCH_JOB, WITH_SUSPEND, WITHOUT_SUSPEND
from tests.model.walk import Walk

MOST_WALKS = 10_000

ONE_COPY, CLAIM_WINS, FINAL = (
    Invariant.ONE_COPY,
    Invariant.THE_CLAIM_WINS,
    Invariant.FINISHED_IS_FINAL,
)
ONLY_OURS, NOTHING_STICKS = Invariant.ONLY_OURS, Invariant.NOTHING_LEAKS_OR_STICKS
NOT_ON_BOTH, CHARGED = Invariant.NOT_ON_THE_MANAGER_TOO, Invariant.ALL_IS_CHARGED
INSIDE_THE_FENCE = Invariant.INSIDE_THE_FENCE

# The search starts at a seed that is known to fail. That only saves time: if a change to the
# decision or the model alters that walk, the search goes on.
CASES = {}
CASES[BATCH_JOB] = [
    (mutations.an_eviction_erases_the_claim, ONE_COPY, profiles.EVICTION_IN_OUTAGE, 20),
    (mutations.an_unreachable_worker_is_lost_at_once, ONE_COPY, profiles.EVICTION_IN_OUTAGE, 81),
    (mutations.a_worker_not_yet_heard_is_lost, ONE_COPY, profiles.EVICTION_IN_OUTAGE, 195),
    (mutations.wait_is_ignored, ONE_COPY, profiles.LONG_OUTAGE, 448),
    (mutations.the_last_claims_worker_is_forgotten, ONE_COPY, profiles.LATE_COPIES, 398),
    (mutations.only_a_cached_copy_holds_a_claim_up, ONE_COPY, profiles.DELETIONS, 1252),
    (mutations.a_returning_copy_takes_the_claim, CLAIM_WINS, profiles.LONG_OUTAGE, 0),
    (mutations.a_worker_that_answers_is_lost, CLAIM_WINS, profiles.EXPIRED_TOKEN, 1),
    (mutations.a_job_is_given_up_with_nowhere_to_go, CLAIM_WINS, profiles.ISOLATION, 1),
    (mutations.any_cluster_passes_for_the_worker, CLAIM_WINS, profiles.SWAP, 1),
    (mutations.attempts_are_not_told_apart, CLAIM_WINS, profiles.EVICTIONS, 1),
    (mutations.the_manager_is_not_confirmed, CLAIM_WINS, profiles.TWO_LEADERS, 31),
    (mutations.results_are_not_saved_first, FINAL, profiles.EVICTIONS, 167),
    (mutations.deletions_name_no_version, FINAL, profiles.EVICTIONS, 36),
    (mutations.the_worker_is_not_confirmed, FINAL, profiles.EVICTIONS, 4),
    (mutations.a_workload_without_checks_takes_no_result, FINAL, profiles.REPEATED_DELETIONS, 183),
    (mutations.the_origin_is_ignored, ONLY_OURS, profiles.OTHER_OWNERS, 0),
    (mutations.the_managers_mark_is_ignored, ONLY_OURS, profiles.OTHER_OWNERS, 0),
    (
        mutations.only_a_copy_leads_to_a_job_without_workload,
        NOTHING_STICKS,
        profiles.UNSEEN_DELETION,
        0,
    ),
    (mutations.the_fence_is_not_checked_before_a_create, INSIDE_THE_FENCE, profiles.FENCES, 22),
    (mutations.worker_actions_remove_nothing, NOTHING_STICKS, profiles.EVICTIONS, 0),
    (mutations.a_job_without_copy_stays_active, NOTHING_STICKS, profiles.EVICTIONS, 0),
    (mutations.nothing_wakes_by_the_clock, NOTHING_STICKS, profiles.LONG_OUTAGE, 4),
]
CASES[WITH_SUSPEND] = [
    (custom.a_copy_is_created_running, ONE_COPY, profiles.UNANSWERED_CREATES, 25),
    (custom.the_hold_is_not_confirmed_before_a_start, NOT_ON_BOTH, profiles.LOST_HOLD, 39),
    (custom.a_lost_hold_stops_no_copy, NOT_ON_BOTH, profiles.LOST_HOLD, 39),
    (custom.an_edit_of_the_size_is_forwarded, CHARGED, profiles.RESIZES, 0),
    (custom.a_running_job_gets_a_new_workload_when_edited, CLAIM_WINS, profiles.RESIZES, 5),
    (custom.a_waiting_jobs_workload_follows_no_edit, NOTHING_STICKS, profiles.RESIZES, 4),
    (custom.quota_is_never_given_back, NOTHING_STICKS, profiles.EVICTIONS, 0),
]
CASES[WITHOUT_SUSPEND] = [
    (custom.an_unanswered_create_is_forgotten, ONE_COPY, profiles.UNANSWERED_CREATES, 3),
    (custom.a_former_leaders_create_is_forgotten, ONE_COPY, profiles.UNANSWERED_CREATES, 20),
    (custom.a_deleted_workload_had_no_claim, ONE_COPY, profiles.CREATES_OF_THE_PAST, 105),
    (custom.a_late_create_keeps_no_mirror, ONE_COPY, profiles.CREATES_OF_THE_PAST, 105),
    (custom.a_create_is_sent_again_unchecked, FINAL, profiles.REPEATED_CREATES, 5),
    (custom.the_first_job_does_not_wait_for_an_operator, NOT_ON_BOTH, profiles.NEVER_HELD, 450),
    (custom.the_hold_is_not_confirmed_before_a_create, NOT_ON_BOTH, profiles.LOST_HOLD, 115),
    (custom.a_lost_hold_is_ignored, ONLY_OURS, profiles.LOST_HOLD, 6),
    (custom.any_size_passes_for_the_one_charged, CHARGED, profiles.RESIZES, 6),
    (custom.the_mirror_goes_before_the_copy, CHARGED, profiles.EVICTIONS, 1),
    (custom.a_mirror_without_owner_has_no_copy, CHARGED, profiles.UNSEEN_COPIES, 31),
]


@pytest.mark.parametrize(
    ("kind", "mutation", "invariant", "profile", "start"),
    [pytest.param(kind, *case, id=case[0].__name__) for kind in CASES for case in CASES[kind]],
)
def test_the_model_notices_when(kind, mutation, invariant, profile, start):
    with pytest.MonkeyPatch.context() as patch:
        decide = mutation(patch)
        walks = ((n, Walk(n, kind, profile, decide)) for n in range(start, start + MOST_WALKS))
        seed = next((n for n, walk in walks if broken_by(walk) == invariant), None)

    assert seed is not None
    assert broken_by(Walk(seed, kind, profile)) is None


def broken_by(walk):
    try:
        walk.run()
    except Violation as violation:
        return violation.invariant
    return None
