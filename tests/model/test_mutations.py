"""Without any one of its mechanisms, the decision breaks the invariant that it is for."""

import pytest

from tests.model import fault_profiles as profiles
from tests.model import mutations
from tests.model.invariants import Invariant, Violation
from tests.model.walk import Walk

MOST_WALKS = 10_000

ONE_COPY, CLAIM_WINS, FINAL = (
    Invariant.ONE_COPY,
    Invariant.THE_CLAIM_WINS,
    Invariant.FINISHED_IS_FINAL,
)
ONLY_OURS, NOTHING_STICKS = Invariant.ONLY_OURS, Invariant.NOTHING_LEAKS_OR_STICKS

# The search starts at a seed that is known to fail. That only saves time: if a change to the
# decision or the model alters that walk, the search goes on.
CASES = [
    (mutations.an_eviction_erases_the_claim, ONE_COPY, profiles.EVICTION_IN_OUTAGE, 3),
    (mutations.an_unreachable_worker_is_lost_at_once, ONE_COPY, profiles.EVICTION_IN_OUTAGE, 46),
    (mutations.a_worker_not_yet_heard_is_lost, ONE_COPY, profiles.EVICTION_IN_OUTAGE, 103),
    (mutations.wait_is_ignored, ONE_COPY, profiles.LONG_OUTAGE, 13),
    (mutations.the_last_claims_worker_is_forgotten, ONE_COPY, profiles.LATE_COPIES, 145),
    (mutations.only_a_cached_copy_holds_a_claim_up, ONE_COPY, profiles.DELETIONS, 1041),
    (mutations.a_returning_copy_takes_the_claim, CLAIM_WINS, profiles.LONG_OUTAGE, 0),
    (mutations.a_worker_that_answers_is_lost, CLAIM_WINS, profiles.EXPIRED_TOKEN, 0),
    (mutations.a_job_is_given_up_with_nowhere_to_go, CLAIM_WINS, profiles.ISOLATION, 1),
    (mutations.any_cluster_passes_for_the_worker, CLAIM_WINS, profiles.SWAP, 0),
    (mutations.attempts_are_not_told_apart, CLAIM_WINS, profiles.EVICTIONS, 2),
    (mutations.the_manager_is_not_confirmed, CLAIM_WINS, profiles.TWO_LEADERS, 122),
    (mutations.results_are_not_saved_first, FINAL, profiles.EVICTIONS, 87),
    (mutations.deletions_name_no_version, FINAL, profiles.EVICTIONS, 3),
    (mutations.the_worker_is_not_confirmed, FINAL, profiles.EVICTIONS, 21),
    (mutations.the_origin_is_ignored, ONLY_OURS, profiles.OTHER_OWNERS, 0),
    (mutations.the_managers_mark_is_ignored, ONLY_OURS, profiles.OTHER_OWNERS, 1),
    (
        mutations.only_a_copy_leads_to_a_job_without_workload,
        NOTHING_STICKS,
        profiles.UNSEEN_DELETION,
        0,
    ),
    (mutations.worker_actions_remove_nothing, NOTHING_STICKS, profiles.EVICTIONS, 0),
    (mutations.a_job_without_copy_stays_active, NOTHING_STICKS, profiles.EVICTIONS, 1),
    (mutations.nothing_wakes_by_the_clock, NOTHING_STICKS, profiles.LONG_OUTAGE, 17),
]


@pytest.mark.parametrize(
    ("mutation", "invariant", "profile", "start"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_the_model_notices_when(mutation, invariant, profile, start):
    with pytest.MonkeyPatch.context() as patch:
        decide = mutation(patch)
        seeds = range(start, start + MOST_WALKS)
        seed = next((n for n in seeds if broken_by(Walk(n, profile, decide)) == invariant), None)

    assert seed is not None
    assert broken_by(Walk(seed, profile)) is None


def broken_by(walk):
    try:
        walk.run()
    except Violation as violation:
        return violation.invariant
    return None
