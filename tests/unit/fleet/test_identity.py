import pytest

from dispatcher.fleet.identity import Identity, Recognizer, WrongCluster
from dispatcher.kueue import names


def cluster(identity=None, **annotations):
    if identity:
        annotations[names.WORKER_IDENTITY] = identity
    return {"metadata": {"annotations": annotations}}


def knowing(identity):
    recognizer = Recognizer("a")
    recognizer.follow_record(cluster(identity))
    return recognizer


@pytest.mark.parametrize(
    ("record", "found"),
    [
        ("cluster:u,object:q,server:old:443", Identity("u", None, "new:443")),
        ("cluster:u,object:q,object:r,server:old:443", Identity("", ("r", "s"), "new:443")),
        ("object:q,server:old:443", Identity("u", ("q",), "new:443")),
        ("cluster:u", Identity("", ("q",), "new:443")),
        ("cluster:u,object:q,server:old:443", Identity("", None, "old:443")),
    ],
)
def test_a_worker_is_recognised_by_whatever_its_role_shows(record, found):
    recognizer = knowing(record)

    recognizer.verify(found)

    assert recognizer.known.server == found.server
    assert Identity.parse(str(recognizer.known)) == recognizer.known


@pytest.mark.parametrize(
    ("record", "found"),
    [
        ("cluster:u,object:q,server:old:443", Identity("v", ("q",), "old:443")),
        ("cluster:u,object:q,server:old:443", Identity("", ("r", "s"), "old:443")),
        ("object:q,server:old:443", Identity("", (), "old:443")),
        ("object:q,server:old:443", Identity("", None, "new:443")),
        ("nonsense", Identity("u", None, "old:443")),
        ("cluster:u,cluster:v", Identity("u", None, "old:443")),
    ],
)
def test_any_other_is_refused_until_the_command_in_the_message_accepts_it(record, found):
    recognizer = knowing(record)
    with pytest.raises(WrongCluster) as refusal:
        recognizer.verify(found)

    assert recognizer.follow_record(cluster(str(refusal.value).rpartition("=")[2]))

    recognizer.verify(found)


def test_removing_the_record_accepts_nothing():
    recognizer = knowing("cluster:u")
    recognizer.follow_record(cluster())

    with pytest.raises(WrongCluster):
        recognizer.verify(Identity("v"))


def test_what_join_recorded_counts_from_the_first_connection():
    recognizer = Recognizer("a")
    recognizer.follow_record(cluster(**{names.WORKER_UID: "u"}))

    with pytest.raises(WrongCluster):
        recognizer.verify(Identity("v"))


def test_queues_that_are_replaced_in_plain_sight_stay_the_same_worker():
    recognizer = knowing("object:old")

    recognizer.note_objects([[{"metadata": {"uid": "new"}}]])

    recognizer.verify(Identity("", ("new",)))
    assert recognizer.known.objects == ("new",)
