from dispatcher.controllers.workload.notes import Notes


def test_failed_creates_make_a_refusal_only_if_none_succeeded_in_between():
    unbroken, broken = Notes(), Notes()
    for notes in unbroken, broken:
        assert not notes.note_failed_create("a", 0)

    broken.note_create("a")

    assert unbroken.note_failed_create("a", 86400)
    assert not broken.note_failed_create("a", 86400)
