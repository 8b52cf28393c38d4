"""The parser, against what placement really writes."""

import pytest

from dispatcher.kueue.messages import admitted_on
from dispatcher.placement import Mirror, MirrorState
from dispatcher.placement.framework.ranking import Ranking
from dispatcher.placement.queue import diagnosis as writer
from dispatcher.tools.status.account import Account, Refusal, Score
from tests.unit.placement.driver import FULL, ROOMY, Driver
from tests.unit.placement.objects import cluster_queue, job

KUEUES_WORDS = (
    "insufficient quota for cpu in flavor a, previously considered podsets requests (0) + "
    "current podset request (5) > maximum capacity (4), see flavor b.v2"
)


@pytest.mark.parametrize("prefix", ["", f"{admitted_on('eu.west-1')}. "])
def test_nominees_scores_and_refusals_are_read_back(prefix):
    driver = Driver({"eu.west-1": ROOMY, "full": FULL, "small": cluster_queue(cpu=1)})
    driver.submit(job(cpu=2))

    assert Account.parse(prefix + driver.account()) == Account(
        nominees={"eu.west-1": "has room"},
        scores=[
            Score("eu.west-1", 50, {"LeastAllocated": 50}, ""),
            Score("full", 0, {"LeastAllocated": 0}, "no room for cpu"),
        ],
        refusals=[Refusal("QuotaFit: too little cpu quota, even when idle", 1, ["small"])],
    )


def test_a_workers_own_words_may_hold_commas_and_brackets():
    driver = Driver(dict.fromkeys("abcde", FULL), strategy="AllAtOnce")
    driver.submit()
    driver.report(Mirror(MirrorState.REFUSED, KUEUES_WORDS))

    assert "and 2 more" in driver.account()
    assert Account.parse(driver.account()).nominees == dict.fromkeys("abc", KUEUES_WORDS)


def test_many_refusals_keep_their_counts():
    driver = Driver(dict.fromkeys("abcdefghijk", ROOMY))
    driver.submit(excluded=dict.fromkeys("abcde", "shut (for now); ask") | {n: n for n in "fghijk"})

    account = Account.parse(driver.account())

    assert account.has_no_candidate
    assert account.refusals[0] == Refusal("shut (for now); ask", 5, ["a", "b", "c"])
    assert account.refusals[-1] == Refusal("other reasons", 2, [])
    assert sum(each.count for each in account.refusals) == 11


def test_failures_of_plugins_are_read_back():
    written = writer.Diagnosis()
    ranking = Ranking(failure="cost failed: out of fuel", ignored={"carbon": "no data"})
    written.record(ranking, with_scores=True)

    assert Account.parse(written.render({})) == Account(
        waiting="cost failed: out of fuel", ignored="carbon failed: no data"
    )


@pytest.mark.parametrize("message", ["", admitted_on("a"), "Provisioning. Waiting: for nodes"])
def test_another_message_is_no_account(message):
    assert Account.parse(message) is None


def test_a_clipped_account_invents_nothing():
    driver = Driver({"a": ROOMY, "b": FULL})
    driver.submit()
    text = driver.account()
    whole = Account.parse(text)

    for length in range(len(text)):
        clipped = Account.parse(f"{text[:length]}...") or Account()
        assert all(score in whole.scores for score in clipped.scores)
