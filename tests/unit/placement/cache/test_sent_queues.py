"""A worker that will be sent a job's LocalQueue is seen as it will be."""

from dispatcher.kube.resources import NAMESPACES, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.namespaces import QueueSource
from dispatcher.kueue.sender import Sender
from tests.unit.placement.driver import Driver
from tests.unit.placement.objects import cluster_queue, job

SOURCE = QueueSource(job().queue_key, "main", {}, Sender("origin", "us"))
TEAM = ObjectKey("", "team")


def driver_without_local_queues(**used):
    driver = Driver({name: cluster_queue(4, n, namespaceSelector={}) for name, n in used.items()})
    for name in used:
        for kind in api.LOCAL_QUEUES, NAMESPACES:
            driver.scheduler.set_objects(name, kind, [])
    return driver


def test_a_waiting_job_goes_where_there_is_room_once_its_queue_may_be_sent():
    driver = driver_without_local_queues(a=4, b=0)
    assert driver.submit() == ()

    driver.scheduler.set_queue_source(SOURCE.key, SOURCE)
    driver.drain()

    assert driver.nominations() == ("b",)
    assert driver.scheduler.snapshot.cluster(job(), "b").queue.name == "main"


def test_a_job_waits_while_its_namespace_is_being_deleted_there():
    driver = driver_without_local_queues(a=0)
    driver.scheduler.set_queue_source(SOURCE.key, SOURCE)
    terminating = {"metadata": {"name": "team", "deletionTimestamp": "now"}}
    driver.scheduler.set_object("a", NAMESPACES, TEAM, terminating)
    assert driver.submit() == ()
    assert "namespace team is being deleted" in driver.message()

    driver.scheduler.set_object("a", NAMESPACES, TEAM, None)
    driver.drain()

    assert driver.nominations() == ("a",)
