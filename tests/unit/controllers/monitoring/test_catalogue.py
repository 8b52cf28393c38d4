"""The manual, the alerts and the dashboard agree with the metrics that exist."""

import json
import re
from pathlib import Path

import pytest
import yaml

from dispatcher.controllers.monitoring.events import Reason
from dispatcher.controllers.monitoring.gauges import Gauges
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.outage import Outage
from dispatcher.fleet.routes import Routes
from dispatcher.fleet.worker import Worker
from dispatcher.kube.codec import decode
from dispatcher.kube.errors import ApiError, Forbidden, NotServed
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, names
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.metrics import Metrics
from dispatcher_adapters import BatchJob
from tests.support.metrics import Scrape
from tests.unit.controllers.accounting.replica import GPU, Job, Replica, Servers
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

ROOT = Path(__file__).parents[4]
MANUAL = (ROOT / "docs" / "metrics.md").read_text()
[GROUP] = yaml.safe_load((ROOT / "config/monitoring/alerts.yaml").read_text())["groups"]
PANELS = json.loads((ROOT / "config/monitoring/dashboard.json").read_text())["panels"]
QUERIES = [
    *((rule["expr"], " ".join(rule["annotations"].values())) for rule in GROUP["rules"]),
    *((each["expr"], each["legendFormat"]) for p in PANELS for each in p.get("targets", ())),
]
TARGET_LABELS = {"job", "instance", "namespace"}
PROCESS_METRICS = {"process_cpu_seconds_total": set(), "process_resident_memory_bytes": set()}


class Leader:
    """It stands for the fleet and the controller, of which gauges read little."""

    def __init__(self):
        self.workers = {"a": Worker("a", o.ORIGIN, {}, (), {})}
        self.outages = {None: Outage("Unauthorized", "")}
        self.queues = {name: WorkQueue("workload", None) for name in ("", "a")}
        self.metrics = metrics = Metrics(elects_leader=True)
        self.manager = manager = ManagerCluster(None, Configuration(), [BatchJob()])
        odd = decode(b'{"metadata": {"name": "odd"}, "spec": 1e999}')
        manager.jobs[JOBS].cache.record(o.with_metadata(odd, uid="odd", resourceVersion="1"))
        config = {"apiGroup": api.GROUP, "kind": "MultiKueueConfig", "name": "c"}
        self.add(manager.checks, o.CHECK, {"controllerName": api.MULTIKUEUE, "parameters": config})
        self.add(manager.configs, "c", {"clusters": ["a", "dead", "missing"]})
        self.add(manager.clusters, "a")
        for queue, name in ("q", o.CHECK), ("local", "budget"):
            checks = {"admissionChecks": [{"name": name}]}
            self.add(manager.cluster_queues, queue, {"admissionChecksStrategy": checks})
        theirs = o.with_status(s.RESERVED, admissionChecks=[])
        ended = o.finished(s.COMMITTED), o.evicted(s.COMMITTED), o.without_quota(s.RESERVED)
        queued = s.waiting_with(s.RESERVED, s.queueing(reserved_on="a"))
        for number, each in enumerate((queued, s.NOMINATED, s.COMMITTED, theirs, *ended)):
            named = o.with_metadata(each, name=f"w{number}", resourceVersion="1")
            manager.workloads.cache.record(o.with_status(named, admission={"clusterQueue": "q"}))
        self.gauges = Gauges(manager, self, Routes(manager, Configuration()))
        self.gauges.controller = self
        metrics.registry.register(self.gauges)
        self.servers = servers = Servers()
        servers.set_prices("a", "malformed")
        servers.set_prices("b", f"{GPU}=1")
        Job(servers).start("b")
        metrics.registry.register(Replica(servers).accounting)
        metrics.add_worker("a")
        metrics.plugin_meter("cost", "score")
        metrics.add_streams(["log"], ["Limit"])
        self.use_worker()

    @staticmethod
    def add(informer, name, spec=None, active=None, **metadata):
        metadata |= {"name": name, "uid": name, "resourceVersion": "1"}
        obj = {"metadata": metadata, "spec": spec or {}}
        informer.cache.record(obj if active is None else o.with_condition(obj, "Active", active))

    def outage(self, _cluster, job_kind):
        return self.outages.get(None) or self.outages.get(job_kind)

    def use_worker(self):
        self.metrics.count_mirror("q", "a")
        self.metrics.count_admission("q", "a", 1)
        self.metrics.count_eviction("q", "a", "Preempted")
        self.metrics.count_refusal("a")
        self.metrics.count_worker_request("a", "GET", 200, 1)


@pytest.fixture
async def leader():
    return Leader()


def faults_in(query, template, scrape):
    """The metrics and labels that are used, and do not exist."""
    existing = PROCESS_METRICS | {each.name: set(each.labels) for each in scrape.samples}
    bare = re.sub(r'"[^"]*"|\[.*?\]', "", query)
    lists = r"\b(?:by|on) \((.*?)\)|\{(.*?)\}"
    labels = set(re.findall(r"\w+", " ".join(map(" ".join, re.findall(lists, bare)))))
    shown = set(re.findall(r"(?:\{\{|\$labels\.)(\w+)", template))
    words = re.findall(r"\b[a-z]\w*\b(?!\()", re.sub(lists, "", bare))
    names = set(words) - {"sum", "max", "and", "or", "unless"}
    assert names
    known = TARGET_LABELS.union(*(existing.get(name, ()) for name in names))
    return (names - existing.keys()) | (labels - known) | (shown - labels)


async def test_the_alerts_and_the_dashboard_use_only_what_exists(leader):
    scrape = Scrape.of(leader.metrics)
    wrong = 'sum by (site) (rate(dispatcher_worker_up{zone="a"}[5m])) / gone'

    assert faults_in(wrong, "{{tier}}", scrape) == {"site", "zone", "gone", "tier"}
    assert {query: f for query, text in QUERIES if (f := faults_in(query, text, scrape))} == {}


async def test_the_manual_lists_exactly_the_metrics_with_their_types_and_labels(leader):
    rows = re.findall(r"^\| `(\w+)` \| (counter|gauge|histogram) \|(.*?)\|", MANUAL, re.MULTILINE)

    assert {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows} == {
        family.name + ("_total" if family.type == "counter" else ""): (
            family.type,
            family.samples[0].labels.keys() - {"le"},
        )
        for family in Scrape.of(leader.metrics).families
        if not family.name.startswith("process_")
    }


def test_the_manual_lists_exactly_the_events():
    cells = re.findall(r"^\| (.+?) \| (?:Normal|Warning) \|", MANUAL, re.MULTILINE)

    assert set(re.findall(r"\w+", " ".join(cells))) == set(Reason)


@pytest.mark.parametrize("rule", GROUP["rules"], ids=lambda rule: rule["alert"])
def test_each_alert_explains_itself(rule):
    assert rule["labels"]["severity"] in {"critical", "warning"}
    assert rule["annotations"].keys() == {"summary", "description"}


async def test_only_the_leader_reports_jobs_and_only_its_own_that_hold_quota(leader):
    leader.queues["a"].add(o.WORKLOAD)
    leading = Scrape.of(leader.metrics)
    leader.gauges.controller = None
    standing_by = Scrape.of(leader.metrics)

    gauges = "leader", "waiting_workloads", "running_workloads", "queue_depth"
    assert leading.sum("dispatcher_queued_workloads", cluster_queue="q") == 1
    assert leading.sum("dispatcher_reservations", cluster="a") == 1
    assert [leading.sum(f"dispatcher_{name}") for name in gauges] == [1, 2, 1, 1]
    assert [standing_by.sum(f"dispatcher_{name}") for name in gauges] == [0, None, None, None]
    assert standing_by.sum("multikueue_cluster_status") is None


async def test_cluster_status_shows_each_existing_worker_of_each_dispatched_queue(leader):
    leader.add(leader.manager.clusters, "dead", active=False, annotations={names.DEAD: "true"})

    found = [s for s in Scrape.of(leader.metrics).samples if s.name == "multikueue_cluster_status"]

    labels = "cluster_queue", "cluster", "active"
    assert {tuple(map(each.labels.get, labels)) for each in found if each.value} == {
        ("q", "a", "Unknown"),
        ("q", "dead", "False"),
    }
    assert len(found) == 6


@pytest.mark.parametrize(
    ("outages", "worker_is_out", "stale"),
    [({}, None, None), ({None: "Forbidden"}, 1, 1), ({JOBS: "Forbidden"}, None, 1)],
)
async def test_gauges_say_why_no_status_comes(leader, outages, worker_is_out, stale):
    leader.outages = {kind: Outage(reason, "") for kind, reason in outages.items()}
    scrape, why = Scrape.of(leader.metrics), {"cluster": "a", "reason": "Forbidden"}

    assert scrape.sum("dispatcher_worker_outage", **why) == worker_is_out
    assert scrape.sum("dispatcher_stale_workloads", **why) == stale


@pytest.mark.parametrize(
    ("error", "watch_up", "manager_up"),
    [
        (None, 1, 1),
        (NotServed(404, ""), None, 1),
        (Forbidden(403, ""), 0, 0),
        (ApiError(500, ""), 0, 0),
    ],
)
async def test_a_job_kind_that_is_served_and_cannot_be_watched_shows(
    leader, error, watch_up, manager_up
):
    manager = leader.manager
    for informer in manager.required:
        informer.healthy = True
    manager.flavors.error = Forbidden(403, "an optional right")
    manager.jobs[JOBS].healthy, manager.jobs[JOBS].error = not error, error
    scrape = Scrape.of(leader.metrics)

    assert scrape.sum("dispatcher_watch_up", resource="jobs.batch") == watch_up
    assert scrape.sum("dispatcher_watch_up", resource=str(api.RESOURCE_FLAVORS)) is None
    assert scrape.sum("dispatcher_manager_up") == manager_up
    assert scrape.sum("dispatcher_unreadable_objects", resource="jobs.batch") == 1


async def test_a_late_answer_does_not_bring_a_removed_workers_series_back(leader):
    leader.workers.clear()
    leader.manager.clusters.cache.record_deletion(leader.manager.clusters.cache[ObjectKey("", "a")])
    leader.servers.delete("clusters", ObjectKey("", "a"))
    leader.metrics.remove_worker("a")
    leader.use_worker()

    left = {s.name for s in Scrape.of(leader.metrics).samples if s.labels.get("cluster") == "a"}
    assert left == {"dispatcher_running_workloads", "dispatcher_stale_workloads"}
