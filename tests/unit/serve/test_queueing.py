"""What the webhook does with a job of a kind that nothing else queues."""

import pytest

from dispatcher import AbsentOperator, ManagedBy
from dispatcher.kube.meta import merged
from dispatcher.kueue import api, names
from dispatcher.serve.queueing import QueueingReview, RequestDenied
from dispatcher.serve.queues import Destination
from tests.support.workflows import PAUSED, Flow, flow

DESTINATIONS = {
    "fleet": Destination(ours=[{}]),
    "second": Destination(ours=[{}]),
    "local": Destination(local=[{}]),
    "later": Destination(local=[{}], missing="LocalQueue later"),
}
WAITING = {"metadata": {"annotations": {names.POD_SETS_DIGEST: "d"}}, "spec": {}}
ADMITTED = WAITING | {"status": {"conditions": [{"type": "Admitted", "status": "True"}]}}
CLAIMED = WAITING | {"status": {"conditions": [{"type": names.CLAIMED, "status": "True"}]}}
ACTIVE = {"status": {"phase": "Going"}}


class Manager:
    """Stands for the lookup of queues, and for its client."""

    controller_name = "acme.example/dispatcher"

    def __init__(self, workload, is_served):
        self.client, self._workload, self._is_served = self, workload, is_served

    async def serves(self, namespace):
        return self._is_served

    async def destination_of(self, key):
        return DESTINATIONS[key.name]

    async def find(self, resource, key):
        return self._workload


def review(hold=PAUSED, workload=None, is_served=True):
    return QueueingReview(Flow(hold), Manager(workload, is_served), "team")


def stored(hold=PAUSED, **options):
    job = merged(flow(**options), {"metadata": {"uid": "u"}})
    return hold.held(job) if hold else job


def labelled(job, label, value):
    return merged(job, {"metadata": {"labels": {label: value}}})


def moved(job, queue):
    return labelled(job, api.QUEUE_NAME, queue)


async def test_a_new_job_is_held_unless_its_queue_is_known_not_to_be_dispatched():
    assert await review().of_create(flow()) == (PAUSED.held(flow()), [])
    waiting, [warning] = await review().of_create(flow(queue="later"))
    assert PAUSED.is_in(waiting)
    assert "LocalQueue later does not exist" in warning
    assert await review().of_create(local := flow(queue="local", size="")) == (local, [])
    assert await review(is_served=False).of_create(flow()) == (flow(), [])


async def test_a_job_that_nothing_would_run_gets_a_warning():
    _, [warning] = await review(AbsentOperator()).of_create(flow(queue="local"))

    assert "nothing will run this job" in warning


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (stored(size=""), "does not state its size"),
        (stored(size="pods=0"), "pods must be 1 or more"),
        (labelled(stored(), api.MAX_EXECUTION_TIME, "1h"), "number of seconds"),
    ],
)
async def test_a_job_that_could_get_no_workload_is_refused_but_can_be_edited(job, words):
    with pytest.raises(RequestDenied, match=words):
        await review().of_create(job)
    with pytest.raises(RequestDenied, match=words):
        await review().of_update(stored(), job)
    with pytest.raises(RequestDenied, match=words):
        await review().of_update(moved(job, None), job)
    await review().of_update(job, labelled(job, "note", "any"))


@pytest.mark.parametrize("hold", [PAUSED, ManagedBy()])
@pytest.mark.parametrize(("queue", "workload"), [("fleet", None), ("local", ADMITTED)])
async def test_a_hold_is_put_back_even_if_the_queue_is_no_longer_dispatched(hold, queue, workload):
    old = stored(hold, queue=queue)

    job, [warning] = await review(hold, workload).of_update(old, stored(None, queue=queue))

    assert (job, "put back" in warning) == (old, True)
    assert await review(hold, workload).of_update(old, old) == (old, [])


async def test_a_job_cannot_be_handed_to_another_controller():
    old = stored(ManagedBy())

    with pytest.raises(RequestDenied, match="let the manager run it too"):
        await review(ManagedBy()).of_update(old, merged(old, {"spec": {"managedBy": "other"}}))


async def test_a_job_that_was_never_dispatched_can_be_resumed():
    resumed = stored(None, queue="local")

    for queue in "local", "later", "":
        assert await review().of_update(stored(queue=queue), resumed) == (resumed, [])


@pytest.mark.parametrize("queue", ["local", None])
@pytest.mark.parametrize("hold", [PAUSED, AbsentOperator()])
async def test_a_dispatched_job_stays_dispatched(hold, queue):
    with pytest.raises(RequestDenied, match="created for the dispatched queue fleet"):
        await review(hold).of_update(stored(hold), stored(None, queue=queue))


@pytest.mark.parametrize("workload", [ADMITTED, CLAIMED])
@pytest.mark.parametrize(
    ("label", "value"),
    [(api.QUEUE_NAME, "second"), (api.MAX_EXECUTION_TIME, "60"), (api.PRIORITY_CLASS, "high")],
)
async def test_kueues_labels_change_only_while_the_job_waits(workload, label, value):
    new = labelled(stored(), label, value)

    assert await review(workload=WAITING).of_update(stored(), new) == (new, [])
    with pytest.raises(RequestDenied, match=f"{label} cannot be .* once the job has started"):
        await review(workload=workload).of_update(stored(), new)


async def test_a_priority_class_can_always_be_changed_and_never_removed():
    old = labelled(stored(), api.PRIORITY_CLASS, "low")

    await review(workload=ADMITTED).of_update(old, labelled(old, api.PRIORITY_CLASS, "high"))
    with pytest.raises(RequestDenied, match="cannot be removed"):
        await review(workload=WAITING).of_update(old, stored())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(stored(None, queue=""), stored(None), id="labelled"),
        pytest.param(stored(None, queue="local"), stored(), id="moved and held at once"),
        pytest.param(stored(queue="") | ACTIVE, stored() | ACTIVE, id="held, then labelled"),
        pytest.param(stored(None) | ACTIVE, stored() | ACTIVE, id="labelled, then held"),
    ],
)
async def test_a_job_that_the_manager_may_be_running_is_not_dispatched_too(old, new):
    with pytest.raises(RequestDenied, match="the manager may be running this job"):
        await review().of_update(old, new)


@pytest.mark.parametrize("hold", [PAUSED, AbsentOperator()])
async def test_a_job_that_has_not_started_on_the_manager_may_get_its_queue_later(hold):
    assert await review(hold).of_update(stored(hold, queue=""), stored(hold)) == (stored(hold), [])
