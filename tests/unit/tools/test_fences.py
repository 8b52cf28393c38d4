"""How `status` and `doctor` show a fence."""

from dataclasses import replace

from dispatcher.fleet.routes import Route
from dispatcher.kueue import names
from dispatcher.kueue.workload import Workload
from dispatcher.tools.doctor.facts import Unread
from tests.support.fences import FencedFleet
from tests.support.fleet_model import small_fleet
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.tools.doctor.facts import QUEUE, facts, queues, trouble


def findings(selector, *workloads):
    fences = FencedFleet(selector, a="us", b="eu", of_another_queue="cn").fences
    given = replace(queues(), routes={QUEUE: Route(("a", "b"))}, fences=fences)
    return trouble(facts(queues=given, workloads=[Workload(each) for each in workloads]))


def test_doctor_reports_a_fence_that_is_invalid_or_leaves_a_queue_no_worker():
    [invalid], [empty] = findings("region=eu,"), findings("region=cn")

    assert invalid.startswith("Fault manager fences: the jobs of Namespace team are held")
    assert empty.endswith('"region=cn", matches no worker of LocalQueue queue')
    assert findings("region=eu") == []


def test_doctor_warns_of_the_unfinished_jobs_that_are_outside():
    [line] = findings("region=eu", s.COMMITTED)

    assert line.startswith('Warning manager fences: these Workloads still run on "a"')
    assert line.endswith(str(o.WORKLOAD))
    assert findings("region=eu", o.finished(s.COMMITTED), s.NOMINATED) == []
    assert findings("region=us", s.COMMITTED) == []


def test_doctor_does_not_pass_fences_that_it_cannot_read():
    [line] = trouble(facts(queues=replace(queues(), fences=Unread("you may not"))))

    assert line.endswith("manager fences: you may not")


def test_status_follows_a_fence_and_says_which_job_is_outside():
    model = small_fleet()
    [key] = (key for key, job in model.jobs.items() if job.reason == "Running")

    def fence(selector, version):
        metadata = {"name": key.namespace, "uid": "n", "resourceVersion": version}
        metadata["annotations"] = {names.CLUSTER_SELECTOR: selector}
        model.fences.namespaces.cache.record({"metadata": metadata})
        return model.fences.views()[0].message, model.jobs[key]

    message, job = fence("tier=gold", "1")
    assert (message, job.reason) == ("tier=gold (no worker matches)", "OutsideFence")
    assert job.workload in job.command

    message, job = fence("tier=spot", "2")
    assert (message, job.reason) == ("tier=spot (east)", "Running")
