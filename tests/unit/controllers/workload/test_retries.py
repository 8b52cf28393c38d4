from dispatcher.controllers.workload.retries import RetryState
from dispatcher.kube.client import WRITE_TIMEOUT_SECONDS


def test_failed_creates_make_a_refusal_only_if_none_succeeded_in_between():
    unbroken, broken = RetryState(), RetryState()
    for retries in unbroken, broken:
        assert not retries.note_failed_create("a", 0)

    broken.note_create("a")

    assert unbroken.note_failed_create("a", 86400)
    assert not broken.note_failed_create("a", 86400)


def test_two_creates_that_time_out_count_as_a_refusal_but_two_quick_failures_do_not():
    retries = RetryState()

    assert not any(retries.note_failed_create("quick", began) for began in (0, 1))
    assert not retries.note_failed_create("slow", 0)
    assert retries.note_failed_create("slow", WRITE_TIMEOUT_SECONDS)
