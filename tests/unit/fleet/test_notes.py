from dispatcher.controllers.workload.notes import Notes
from dispatcher.kube.client import WRITE_TIMEOUT_SECONDS


def test_two_creates_that_time_out_count_as_a_refusal_but_two_quick_failures_do_not():
    notes = Notes()

    assert not any(notes.note_failed_create("quick", began) for began in (0, 1))
    assert not notes.note_failed_create("slow", 0)
    assert notes.note_failed_create("slow", WRITE_TIMEOUT_SECONDS)
