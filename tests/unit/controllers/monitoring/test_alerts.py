"""`promtool` runs each alert on series that should fire it, and on some that should not."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.prometheus import program

RULES_FILE = Path(__file__).parents[4] / "config/monitoring/alerts.yaml"
RULES = {
    each["alert"]: each for each in yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]
}
TARGET = {"namespace": "kueue-system", "job": "dispatcher"}
ON_A = {"cluster": "a"}
WATCH = {"server": "worker", "cluster": "a", "resource": "jobs.batch"}
REQUESTS = 'dispatcher_requests_total{server="worker",cluster="a",code="%s"}'


class Case(NamedTuple):
    """Each series has a sample a minute, for 30 minutes. `0+1` starts at 0 and grows by 1."""

    firing: dict
    quiet: dict
    labels: dict
    value: str = ""
    """As its summary shows it."""


def series(name, labels, **more):
    pairs = ",".join(f'{label}="{value}"' for label, value in (labels | more).items())
    return f"{name}{{{pairs}}}"


def down_on_all_replicas(name, labels):
    """One replica that sees no trouble is enough."""
    first, second = (series(name, labels, instance=each) for each in "12")
    return Case({first: 0, second: 0}, {first: 0, second: 1}, labels)


def above(limit, name, labels):
    return Case({series(name, labels): limit + 1}, {series(name, labels): limit}, labels)


def keeps_growing(name, labels):
    return Case({series(name, labels): "0+1"}, {series(name, labels): 7}, labels)


def stale(reason):
    return {series("dispatcher_stale_workloads", ON_A, reason=reason): 3}


def worker_down(reason):
    outage = series("dispatcher_worker_outage", ON_A, reason=reason)
    return {series("dispatcher_worker_up", ON_A): 0, outage: 1}


def active_workers(**by_name):
    queue = {"cluster_queue": "gpus", "active": "True"}
    return {
        series("multikueue_cluster_status", queue, cluster=name): value
        for name, value in by_name.items()
    }


def workers_up(**by_name):
    return {series("dispatcher_worker_up", {}, cluster=name): up for name, up in by_name.items()}


CASES = {
    "DispatcherAbsent": Case({}, {"dispatcher_leader{}": 0}, {}),
    "DispatcherHasNoLeader": down_on_all_replicas("dispatcher_leader", {}),
    "DispatcherCannotWatchManager": down_on_all_replicas("dispatcher_manager_up", {}),
    "DispatcherWatchFails": down_on_all_replicas("dispatcher_watch_up", WATCH),
    "DispatcherUnreadableObjects": above(0, "dispatcher_unreadable_objects", WATCH),
    "DispatcherWorkerDown": Case(worker_down("Unauthorized"), worker_down("DeclaredDead"), ON_A),
    "DispatcherWorkerSilent": Case(stale("ClientConnectionFailed"), stale("Forbidden"), ON_A, "3"),
    "DispatcherWorkerGivesNoStatus": Case(
        stale("Forbidden"),
        stale("ClientConnectionFailed") | stale("Connecting") | stale("DeclaredDead"),
        ON_A | {"reason": "Forbidden"},
        "3",
    ),
    "DispatcherQueueHasNoWorker": Case(
        active_workers(a=0, b=0), active_workers(a=0, b=1), {"cluster_queue": "gpus"}
    ),
    "DispatcherAllWorkersDown": Case(workers_up(a=0, b=0), workers_up(a=0, b=1), {}),
    "DispatcherJobsWaitLong": above(
        3600, "dispatcher_longest_wait_seconds", {"cluster_queue": "gpus"}
    ),
    "DispatcherWorkerRefusesJobs": keeps_growing("dispatcher_refusals_total", ON_A),
    "DispatcherFaults": keeps_growing("dispatcher_faults_total", {}),
    "DispatcherPluginFails": keeps_growing("dispatcher_plugin_failures_total", {"plugin": "cost"}),
    "DispatcherInvalidPrices": above(0, "dispatcher_invalid_prices", ON_A),
    "DispatcherRequestsFail": Case(
        {REQUESTS % 200: "0+3", REQUESTS % 503: "0+1"},
        {REQUESTS % 200: "0+30", REQUESTS % 503: "0+1", REQUESTS % 409: "0+30"},
        {"server": "worker", "cluster": "a"},
        "25%",
    ),
    "DispatcherBacklog": above(500, "dispatcher_queue_depth", {"queue": "errands", "cluster": "a"}),
}


def promtool_test(alert, given, expected):
    target = series("", TARGET)[:-1]
    inputs = [
        {"series": name.replace("{", f"{target},").replace(",}", "}"), "values": f"{values}x30"}
        for name, values in given.items()
    ]
    checks = [
        {"eval_time": "1m", "alertname": alert, "exp_alerts": []},  # none fires for a blip
        {"eval_time": "30m", "alertname": alert, "exp_alerts": expected},
    ]
    return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}


def as_fired(rule, case):
    labels = case.labels | (TARGET if case.firing else {})

    def fill(found):
        return labels[found[1]] if found[1] else case.value

    texts = {
        name: re.sub(r"\{\{ \$(?:labels\.(\w+)|value.*?) \}\}", fill, text)
        for name, text in rule["annotations"].items()
    }
    return {"exp_labels": labels | rule["labels"], "exp_annotations": texts}


def test_every_alert_has_a_case():
    assert CASES.keys() == RULES.keys()


def test_each_alert_fires_when_it_should_and_is_quiet_otherwise(tmp_path):
    tests = []
    for alert, case in CASES.items():
        tests.append(promtool_test(alert, case.firing, [as_fired(RULES[alert], case)]))
        tests.append(promtool_test(alert, case.quiet, []))
    suite = tmp_path / "tests.yaml"
    suite.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": tests}))

    run = subprocess.run(
        [program("promtool"), "test", "rules", suite], capture_output=True, text=True
    )

    assert (run.returncode, "SUCCESS" in run.stdout) == (0, True), run.stdout + run.stderr
