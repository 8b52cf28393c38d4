import pytest

from dispatcher.controllers.workload.decision.state import KindPause
from dispatcher.controllers.workload.operators import WATCHING_SECONDS, OperatorWatch
from dispatcher.jobs.holds import other_status_writer
from dispatcher.kube.cache import Cache
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.rest import USER_AGENT
from tests.unit.controllers.queueing.kind import BAKE, DONE, Bake, written_by
from tests.unit.controllers.workload.decision import objects as o

ADAPTER = Bake()
WITHOUT_SUBRESOURCE = written_by(BAKE, "oven", subresource="")


@pytest.mark.parametrize(
    ("job", "writer"),
    [
        (written_by(BAKE, "oven"), "oven"),
        (written_by(BAKE, USER_AGENT), None),
        (written_by(BAKE, "kubectl-patch"), None),
        (written_by(BAKE, "oven", {"startedAt": None}), None),
        (written_by(BAKE, "oven", fieldsV1={"f:spec": {}}), None),
        (WITHOUT_SUBRESOURCE, None),
        (o.with_metadata(WITHOUT_SUBRESOURCE, generation=2), "oven"),
    ],
)
def test_only_a_status_that_another_program_wrote_shows_an_operator(job, writer):
    assert other_status_writer(job) == writer


@pytest.mark.parametrize(
    ("theirs", "ours", "writer"),
    [
        ({}, {"f:phase": {}, "f:pods": {".": {}, "f:up": {}, "f:done": {}}}, None),
        ({".": {}, "f:pods": {}}, {"f:phase": {}, "f:pods": {"f:up": {}, "f:done": {}}}, None),
        ({".": {}, "f:pods": {".": {}, "f:done": {}}}, {"f:pods": {"f:up": {}}}, None),
        ({"f:phase": {}}, {"f:pods": {".": {}, "f:up": {}, "f:done": {}}}, "oven"),
        ({"f:pods": {"f:up": {}}}, {"f:phase": {}, "f:pods": {".": {}, "f:done": {}}}, "oven"),
    ],
)
def test_the_empty_status_that_a_job_was_created_with_shows_no_operator(theirs, ours, writer):
    """Without a status subresource, its creator keeps those fields after we have written."""
    managed = [
        {"manager": manager, "fieldsV1": {"f:status": fields}}
        for manager, fields in (("oven", theirs), (USER_AGENT, ours))
    ]
    job = o.with_metadata(BAKE, managedFields=managed, generation=2, resourceVersion="2")
    job["status"] = {"phase": "Running", "pods": {"up": 1, "done": 0}}
    assert other_status_writer(job) == writer

    cache = Cache(keeps_status_managers=True)
    cache.record(job)
    assert other_status_writer(cache[o.JOB]) == writer


def test_a_namespace_is_watched_at_first_and_again_after_an_operator_was_seen():
    cache = Cache(keeps_status_managers=True)
    watch, neighbour = OperatorWatch(ADAPTER, cache), o.JOB._replace(name="next")
    assert watch.pause_of(o.JOB, 0) == KindPause(WATCHING_SECONDS)
    assert watch.pause_of(neighbour, WATCHING_SECONDS) is None
    assert watch.pause_of(ObjectKey("other", "one"), 5) == KindPause(5 + WATCHING_SECONDS)

    cache.record(o.with_metadata(written_by(BAKE, "oven"), resourceVersion="1"))
    assert "oven wrote the status of Bake team/train" in watch.pause_of(neighbour, 10).cause

    cache.record(o.with_metadata(written_by(BAKE, "oven", DONE), resourceVersion="2"))
    assert watch.pause_of(neighbour, 20) == KindPause(20 + WATCHING_SECONDS)
    assert watch.pause_of(neighbour, 30) is None


def test_a_sign_in_one_namespace_has_each_job_elsewhere_watched_but_not_stopped():
    cache = Cache(keeps_status_managers=True)
    watch = OperatorWatch(ADAPTER, cache)
    cache.record(o.with_metadata(written_by(BAKE, "oven"), resourceVersion="1"))

    for start, name in (0, "one"), (10, "two"):
        job = ObjectKey("other", name)
        assert watch.pause_of(job, start) == KindPause(start + WATCHING_SECONDS)
        assert watch.pause_of(job, start + WATCHING_SECONDS) is None
