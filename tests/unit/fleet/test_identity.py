import pytest

from dispatcher.fleet.identity import Identity, IdentityVerifier, WrongCluster
from dispatcher.kueue import names


def cluster(identity=None, **annotations):
    if identity:
        annotations[names.WORKER_IDENTITY] = identity
    return {"metadata": {"annotations": annotations}}


def knowing(identity):
    verifier = IdentityVerifier("a")
    verifier.follow_annotation(cluster(identity))
    return verifier


@pytest.mark.parametrize(
    ("annotation", "found"),
    [
        ("cluster:u,object:q,server:old:443", Identity("u", None, "new:443")),
        ("cluster:u,object:q,object:r,server:old:443", Identity("", ("r", "s"), "new:443")),
        ("object:q,server:old:443", Identity("u", ("q",), "new:443")),
        ("cluster:u", Identity("", ("q",), "new:443")),
        ("cluster:u,object:q,server:old:443", Identity("", None, "old:443")),
    ],
)
def test_a_worker_is_recognised_by_whatever_its_role_shows(annotation, found):
    verifier = knowing(annotation)

    verifier.verify(found)

    assert verifier.known.server == found.server
    assert Identity.parse(str(verifier.known)) == verifier.known


@pytest.mark.parametrize(
    ("annotation", "found"),
    [
        ("cluster:u,object:q,server:old:443", Identity("v", ("q",), "old:443")),
        ("cluster:u,object:q,server:old:443", Identity("", ("r", "s"), "old:443")),
        ("object:q,server:old:443", Identity("", (), "old:443")),
        ("object:q,server:old:443", Identity("", None, "new:443")),
        ("nonsense", Identity("u", None, "old:443")),
        ("cluster:u,cluster:v", Identity("u", None, "old:443")),
    ],
)
def test_any_other_is_refused_until_the_command_in_the_message_accepts_it(annotation, found):
    verifier = knowing(annotation)
    with pytest.raises(WrongCluster) as refusal:
        verifier.verify(found)

    assert verifier.follow_annotation(cluster(str(refusal.value).rpartition("=")[2]))

    verifier.verify(found)


def test_removing_the_record_accepts_nothing():
    verifier = knowing("cluster:u")
    verifier.follow_annotation(cluster())

    with pytest.raises(WrongCluster):
        verifier.verify(Identity("v"))


def test_what_join_recorded_counts_from_the_first_connection():
    verifier = IdentityVerifier("a")
    verifier.follow_annotation(cluster(**{names.WORKER_UID: "u"}))

    with pytest.raises(WrongCluster):
        verifier.verify(Identity("v"))


def test_queues_that_are_replaced_while_watched_stay_the_same_worker():
    verifier = knowing("object:old")

    verifier.note_objects([[{"metadata": {"uid": "new"}}]])

    verifier.verify(Identity("", ("new",)))
    assert verifier.known.objects == ("new",)
