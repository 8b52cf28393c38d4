from dispatcher.controllers.workload.late_creates import LATE_CREATE_SECONDS, LateCreates
from dispatcher.kube.resources import ObjectKey

KEY, OTHER = ObjectKey("team", "one"), ObjectKey("team", "two")


def test_a_create_may_land_until_it_is_answered_or_time_is_up():
    creates = LateCreates()
    creates.note_sending(KEY, "a", 10)
    creates.note_sending(OTHER, "a", 20)
    creates.note_none_left(OTHER, "a", 21)

    assert creates.ours(KEY, 30) == {"a": 10 + LATE_CREATE_SECONDS}
    assert creates.ours(KEY, 10 + LATE_CREATE_SECONDS) == {}
    assert creates.ours(OTHER, 30) == {}


def test_each_term_allows_for_a_create_of_the_former_leader():
    creates = LateCreates()
    creates.begin_term(0)
    creates.note_none_left(KEY, "a", 1)

    assert creates.of_former_leader(KEY, "a", 2) is None
    assert creates.of_former_leader(KEY, "b", 2) == LATE_CREATE_SECONDS
    assert creates.of_former_leader(KEY, "b", LATE_CREATE_SECONDS) is None
    creates.begin_term(50)
    assert creates.of_former_leader(KEY, "a", 51) == 50 + LATE_CREATE_SECONDS
