"""Caches that disagree, which real servers do not produce on demand."""

import pytest

from dispatcher.controllers.dependencies.index import DependencyIndex
from dispatcher.fleet.access import WorkerAccess
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.jobs.dependencies import MAX_DEPENDENCIES, Dependency
from dispatcher.kube.client import EVERYTHING
from dispatcher.kube.errors import Forbidden, NotServed, Unreachable
from dispatcher.kube.resources import CONFIG_MAPS, JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration
from dispatcher_adapters import BatchJob

ADAPTERS = AdapterRegistry([BatchJob()])
SETTINGS = Dependency(CONFIG_MAPS, ObjectKey("team", "settings"))
FINISHED = {"type": "Finished", "status": "True"}


def template(config_map):
    return {"spec": {"containers": [{"envFrom": [{"configMapRef": {"name": config_map}}]}]}}


def metadata(version=1, **fields):
    return {"namespace": "team", "name": "a", "uid": "a", "resourceVersion": str(version), **fields}


def job(config_map="settings", opt_in="true", **fields):
    annotations = {names.PROPAGATE: opt_in}
    return {
        "metadata": metadata(annotations=annotations, **fields),
        "spec": {"template": template(config_map)},
    }


def workload(cluster="east", stands=True, version=1, conditions=(), config_map="settings"):
    found = {
        "metadata": metadata(
            version, ownerReferences=[{"name": name, "uid": name} for name in "ab"]
        ),
        "spec": {"podSets": [{"template": template(config_map)}]},
    }
    claim = Claim(cluster, 0, "multikueue", stands=stands).as_condition(Workload(found))
    return {**found, "status": {"conditions": [claim, *conditions]}}


@pytest.fixture
async def index():
    configuration, adapters = Configuration(), ADAPTERS
    manager = ManagerCluster(None, configuration, adapters, watches_dependencies=True)
    access = WorkerAccess(configuration, manager.secrets.cache, manager.profiles.cache)
    fleet = Fleet(manager, access, job_kinds=[JOBS], capacity_kinds=())
    system = metadata(namespace="", name="kube-system", uid="this")
    manager.namespaces.cache.record({"metadata": system})
    index = DependencyIndex(manager, fleet, adapters)
    fleet.workers["east"] = Worker(
        "east", "multikueue", {JOBS: None}, (), {CONFIG_MAPS: EVERYTHING}
    )
    fleet.worker_changed.emit("east")
    manager.workloads.healthy = fleet.workers["east"].copies[JOBS].healthy = True
    return index


@pytest.fixture
def east(index):
    return index.fleet.workers["east"]


def test_a_claim_keeps_what_a_copy_on_its_way_will_need(index, east):
    index.manager.workloads.cache.record(workload())
    assert index.may_be_in_use(east, SETTINGS)
    changes = changes_in(index)

    index.manager.workloads.cache.record(workload(stands=False, version=2))

    assert not index.may_be_in_use(east, SETTINGS)
    assert changes == [("east", SETTINGS)]


def test_any_copy_keeps_what_it_names_though_its_job_is_gone_and_never_opted_in(index, east):
    east.copies[JOBS].cache.record(job(opt_in="false"))

    assert index.may_be_in_use(east, SETTINGS)
    assert not index.is_wanted("east", SETTINGS)


@pytest.mark.parametrize(
    ("error", "is_kept"),
    [
        (None, True),
        (Unreachable(""), True),
        (NotServed(404, ""), False),
        (Forbidden(403, ""), False),
    ],
)
def test_nothing_is_collected_while_copies_may_yet_come_into_sight(index, east, error, is_kept):
    east.copies[JOBS].healthy, east.copies[JOBS].error = False, error

    assert index.may_be_in_use(east, SETTINGS) is is_kept


@pytest.mark.parametrize(
    ("original", "claimed", "is_wanted"),
    [
        (job(), workload(), True),
        (job("another"), workload(), False),
        (job(opt_in="false"), workload(), False),
        (job(), workload("west"), False),
        (job(), workload(stands=False), False),
        (job(), workload(conditions=[FINISHED]), False),
    ],
)
def test_a_copy_gets_only_what_the_manager_vouches_for(index, east, original, claimed, is_wanted):
    index.manager.jobs[JOBS].cache.record(original)
    index.manager.workloads.cache.record(claimed)

    east.copies[JOBS].cache.record(job())

    assert index.is_wanted("east", SETTINGS) is is_wanted


def changes_in(index):
    changes = []
    index.changed.connect(lambda *place: changes.append(place))
    return changes


def test_a_job_may_opt_in_once_its_copy_is_there(index, east):
    for cache in index.manager.jobs[JOBS].cache, east.copies[JOBS].cache:
        cache.record(job(opt_in="false"))
    index.manager.workloads.cache.record(workload())
    changes = changes_in(index)

    index.manager.jobs[JOBS].cache.record(job(version=2))
    index.manager.jobs[JOBS].cache.record(job(version=3))

    assert changes == [("east", SETTINGS)]
    assert index.is_wanted("east", SETTINGS)


def test_a_slice_that_inherits_a_copy_catches_up_on_what_no_pod_set_names(index, east):
    east.copies[JOBS].cache.record(job())
    changes = changes_in(index)

    index.manager.workloads.cache.record(workload(config_map="another"))

    assert ("east", SETTINGS) in changes


def test_an_adapter_that_raises_for_one_job_keeps_nothing_from_another(index, east, monkeypatch):
    specs = {"b": [template("settings")["spec"]]}
    monkeypatch.setattr(BatchJob, "pod_specs", lambda _, job: specs[job["metadata"]["name"]])
    index.manager.workloads.cache.record(workload())

    for cache in index.manager.jobs[JOBS].cache, east.copies[JOBS].cache:
        cache.record(job())
        cache.record(job(name="b", uid="b"))

    assert index.is_wanted("east", SETTINGS)


def copy(job_uid="a", marks=None, **fields):
    made = job(labels={api.PREBUILT_WORKLOAD: "a"}, **fields)
    made["metadata"]["annotations"] |= Stamp("east", job_uid, "a", "0").annotations | (marks or {})
    return made


@pytest.mark.parametrize(("mark", "is_kept"), [("this", True), ("another", False)])
def test_another_managers_copy_keeps_nothing(index, east, mark, is_kept):
    east.copies[JOBS].cache.record(copy(marks={names.MANAGER_UID: mark}))

    assert index.may_be_in_use(east, SETTINGS) is is_kept


def test_a_copy_that_has_finished_keeps_nothing(index, east):
    east.copies[JOBS].cache.record(copy())
    changes = changes_in(index)

    status = {"conditions": [{"type": "Complete", "status": "True"}]}
    east.copies[JOBS].cache.record(copy(version=2) | {"status": status})

    assert not index.may_be_in_use(east, SETTINGS)
    assert ("east", SETTINGS) in changes


@pytest.mark.parametrize(
    ("reason", "is_kept"), [("Failed", False), ("WorkloadSliceReplaced", True)]
)
def test_the_workload_tells_of_an_end_that_the_copy_does_not_show(index, east, reason, is_kept):
    east.copies[JOBS].cache.record(copy())
    index.manager.workloads.cache.record(workload())
    changes = changes_in(index)

    finished = workload(version=2, conditions=[FINISHED | {"reason": reason}])
    index.manager.workloads.cache.record(finished)

    assert index.may_be_in_use(east, SETTINGS) is is_kept
    assert ("east", SETTINGS) in changes


@pytest.mark.parametrize(
    ("mark", "source_uid", "named_by", "is_ours"),
    [
        ("this", None, None, True),
        ("another", "namesake", copy(), False),
        (None, "original", None, True),
        (None, None, copy(), True),
        (None, "namesake", None, False),
        (None, None, copy("another manager's job"), False),
        (None, "namesake", copy(marks={names.MANAGER_UID: "this"}), False),
    ],
)
def test_a_sent_dependency_is_ours_by_its_mark_or_else_by_its_source_or_its_job(
    index, east, mark, source_uid, named_by, is_ours
):
    def config_map(uid):
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata(name="settings", uid=uid),
        }

    manager = index.manager
    manager.jobs[JOBS].cache.record(job())
    if source_uid:
        manager.dependencies[CONFIG_MAPS].cache.record(config_map(source_uid))
    if named_by:
        east.copies[JOBS].cache.record(named_by)

    sent = index.rules.to_send(config_map("original"), "east", mark)

    assert index.is_ours(east, SETTINGS, sent) is is_ours


def test_a_job_over_the_limit_is_refused_and_gets_nothing_even_if_it_runs(index, east):
    greedy = job()
    volumes = [{"configMap": {"name": f"c{n}"}} for n in range(MAX_DEPENDENCIES)]
    greedy["spec"]["template"]["spec"]["volumes"] = volumes
    index.manager.workloads.cache.record(workload())

    for cache in index.manager.jobs[JOBS].cache, east.copies[JOBS].cache:
        cache.record(greedy)

    [adapter] = ADAPTERS
    assert "names 101 ConfigMaps and Secrets" in index.refusal(adapter, greedy)
    assert not index.is_wanted("east", SETTINGS)
