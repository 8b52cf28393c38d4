"""Without any one of its mechanisms, the decision breaks the invariant that it is for."""

import pytest

from tests.model import mutations as s
from tests.model import profile as w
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
    (s.an_eviction_erases_the_claim, ONE_COPY, w.EVICTION_IN_OUTAGE, 3),
    (s.an_unreachable_worker_is_lost_at_once, ONE_COPY, w.EVICTION_IN_OUTAGE, 46),
    (s.a_worker_not_yet_heard_is_lost, ONE_COPY, w.EVICTION_IN_OUTAGE, 103),
    (s.wait_is_ignored, ONE_COPY, w.LONG_OUTAGE, 13),
    (s.the_last_claims_worker_is_forgotten, ONE_COPY, w.LATE_COPIES, 145),
    (s.only_a_cached_copy_holds_a_claim_up, ONE_COPY, w.DELETIONS, 1041),
    (s.a_returning_copy_takes_the_claim, CLAIM_WINS, w.LONG_OUTAGE, 0),
    (s.a_worker_that_answers_is_lost, CLAIM_WINS, w.EXPIRED_TOKEN, 0),
    (s.a_job_is_given_up_with_nowhere_to_go, CLAIM_WINS, w.ISOLATION, 1),
    (s.any_cluster_passes_for_the_worker, CLAIM_WINS, w.SWAP, 0),
    (s.attempts_are_not_told_apart, CLAIM_WINS, w.EVICTIONS, 2),
    (s.the_manager_is_not_confirmed, CLAIM_WINS, w.TWO_LEADERS, 122),
    (s.results_are_not_saved_first, FINAL, w.EVICTIONS, 87),
    (s.deletions_name_no_version, FINAL, w.EVICTIONS, 3),
    (s.the_worker_is_not_confirmed, FINAL, w.EVICTIONS, 21),
    (s.the_origin_is_ignored, ONLY_OURS, w.OTHER_OWNERS, 0),
    (s.the_managers_mark_is_ignored, ONLY_OURS, w.OTHER_OWNERS, 1),
    (s.only_a_copy_leads_to_a_job_without_workload, NOTHING_STICKS, w.UNSEEN_DELETION, 0),
    (s.worker_actions_remove_nothing, NOTHING_STICKS, w.EVICTIONS, 0),
    (s.a_job_without_copy_stays_active, NOTHING_STICKS, w.EVICTIONS, 1),
    (s.nothing_wakes_by_the_clock, NOTHING_STICKS, w.LONG_OUTAGE, 17),
]


@pytest.mark.parametrize(
    ("sabotage", "invariant", "weather", "start"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_the_model_notices_when(sabotage, invariant, profile, start):
    with pytest.MonkeyPatch.context() as patch:
        decide = sabotage(patch)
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
