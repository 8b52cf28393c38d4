from dataclasses import replace

import pytest

from dispatcher.app.permissions import Permission
from dispatcher.fleet.routes import Route
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.resources import PODS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import cluster_queue
from dispatcher.sandbox.resources import JOB_SETS, new
from dispatcher.telemetry.findings import listed
from dispatcher.tools.doctor.facts import (
    KUEUE_ON_MANAGER,
    KUEUE_ON_WORKERS,
    KueueSettings,
    Unread,
    WorkerFacts,
)
from dispatcher.tools.doctor.rules import diagnose
from tests.unit.tools.doctor.facts import (
    KINDS,
    KUEUES,
    QUEUE,
    ago,
    facts,
    lease,
    queues,
    registration,
    routing,
    settings,
    trouble,
    worker,
)

HIDDEN = Unread("you may not")
STOCK_ON = KueueSettings(KUEUES, runs_multikueue=True)
NOT_RUNNING = "Warning manager controllers: no replica holds Lease"


def starts(lines, *beginnings):
    return len(lines) == len(beginnings) and all(map(str.startswith, lines, beginnings))


def test_a_healthy_fleet_has_nothing_to_report():
    assert trouble(facts(), back_to_multikueue=True) == []


@pytest.mark.parametrize(
    ("fact", "check"),
    [
        ("denied", "permissions"),
        ("routing", "admission-checks"),
        ("queues", "admission-checks"),
        ("webhooks", "webhook"),
        ("kueue", "controllers"),
        ("lease", "controllers"),
        ("similar_leases", "controllers"),
        ("workloads", "drain"),
        ("gated", "drain"),
    ],
)
def test_what_is_hidden_is_not_checked_and_is_no_fault(fact, check):
    report = diagnose(facts(**{fact: HIDDEN}))

    on_manager = [each for each in report.findings if not each.cluster]
    assert [each.status for each in on_manager if each.check == check] == ["NotChecked"]
    assert not report.has_faults


def test_a_hidden_fact_does_not_hide_a_fault_that_another_shows():
    assert starts(
        trouble(facts(kueue=HIDDEN, similar_leases=[lease("elsewhere")])),
        "NotChecked manager controllers",
        "Fault manager controllers: another dispatcher, pod_1, holds Lease elsewhere/",
    )


def test_a_kind_that_the_manager_lacks_matters_only_if_it_was_chosen():
    served = {*KUEUE_ON_MANAGER, *KINDS} - {JOB_SETS}

    assert trouble(facts(served=served)) == []
    assert trouble(facts(served=served, installation={"chosen": {"jobset.x-k8s.io/jobset"}})) == [
        "Warning manager crds: it does not serve these enabled kinds: JobSet"
    ]


def test_a_kind_that_workers_lack_is_a_fault_only_if_all_are_known_to():
    lacking = worker(served={*KUEUE_ON_WORKERS, *KINDS} - {JOB_SETS})

    assert trouble(facts(a=lacking)) == ["Warning a crds: it does not serve JobSet"]
    assert trouble(facts(a=lacking, b=WorkerFacts.without_connection(HIDDEN)))[0].startswith(
        "Warning a crds"
    )
    assert starts(trouble(facts(a=lacking, b=lacking)), "Fault a crds: no worker", "Fault b crds")


def test_a_permission_that_only_placement_needs_is_a_warning():
    denied = [Permission("create", "batch", "jobs"), Permission("list", api.GROUP, "cohorts")]

    assert starts(
        trouble(facts(a=worker(denied=denied))),
        "Fault a permissions: its kubeconfig may not create jobs.batch",
        "Warning a permissions: its kubeconfig may not list cohorts",
    )


def test_a_worker_that_the_dispatcher_reaches_is_not_blamed_for_this_machines_network():
    cut = WorkerFacts.without_connection(Unreachable("no route"))

    assert trouble(facts(a=cut))[0].startswith("NotChecked a connection")
    assert "Fault a connection: it is unreachable: no route" in trouble(facts(a=cut, lease=None))
    assert trouble(facts(a=cut, routing=routing(active="False")))[0].endswith("no route")


def test_a_worker_that_only_the_dispatcher_cannot_reach_is_a_fault():
    assert "Fault a connection: its MultiKueueCluster is inactive: it said so" in trouble(
        facts(routing=routing(active="False"))
    )


def test_a_worker_needs_only_the_queues_whose_jobs_it_may_get():
    bare = worker(local_queues={})

    assert trouble(facts(a=bare)) == ["Fault a queues: it has no LocalQueue team/queue"]
    assert trouble(facts(a=bare, queues=replace(queues(), by_worker={"b": {QUEUE}}))) == []


def test_a_wrong_price_is_a_warning():
    assert starts(
        trouble(facts(routing=routing(annotations={names.PRICES: "gpu=1"}))),
        *(f"Warning {name} queues: no cost is counted, as annotation" for name in "ab"),
    )


@pytest.mark.parametrize(
    ("prices", "warns"),
    [("nvidia.com/gpus=2", True), ("cpu=1", True), ("nvidia.com/gpu=0", False), ("", False)],
)
def test_a_device_without_a_price_is_a_warning_where_jobs_request_it(prices, warns):
    container = {"resources": {"limits": {"nvidia.com/gpu": 1, "memory": "1Gi"}}}
    pod_set = {"name": "main", "count": 1, "template": {"spec": {"containers": [container]}}}
    workload = new(api.WORKLOADS, "train", "team")
    workload |= {"spec": {"podSets": [pod_set]}, "status": {"clusterName": "a"}}
    priced = routing(annotations={names.PRICES: prices})

    assert starts(
        trouble(facts(routing=priced, workloads=[Workload(workload)])),
        *["Warning a queues: its jobs request nvidia.com/gpu, but it has prices only for"] * warns,
    )


def test_a_stopped_queue_is_a_warning():
    stopped = worker(local_queues={QUEUE: {"spec": {"stopPolicy": "Hold"}}})

    assert starts(trouble(facts(a=stopped)), "Warning a queues: LocalQueue team/queue is stopped")


def test_a_check_needs_its_clusters_and_its_profile():
    assert trouble(facts(routing=routing(Route(("a", "b"), "default-scheduler")))) == []
    assert starts(
        trouble(facts(routing=routing(Route(("a", "c"), "cheap")))),
        "Fault manager admission-checks: AdmissionCheck check leads to c,",
        "Fault manager admission-checks: AdmissionCheck check names profile cheap,",
    )


def test_a_dispatcher_needs_a_check_and_a_check_a_queue():
    [checkless] = trouble(facts(routing=replace(routing(), routes={})))
    [unused] = trouble(facts(queues=queues(cluster_queue("local", {"cpu": "1"}))))

    assert checkless.startswith("Fault manager admission-checks: no AdmissionCheck has")
    assert unused == "Warning manager admission-checks: no ClusterQueue has AdmissionCheck check"


def test_on_flavors_is_harmless_if_it_names_them_all():
    queue = cluster_queue("main", {"cpu": "1"}, ["check"])
    [rule] = queue["spec"]["admissionChecksStrategy"]["admissionChecks"]

    rule["onFlavors"] = ["main"]
    assert trouble(facts(queues=queues(queue))) == []
    rule["onFlavors"] = ["another"]
    assert "a job that gets main would run nowhere" in trouble(facts(queues=queues(queue)))[0]


def test_a_queue_may_have_only_one_check_that_dispatches():
    both = cluster_queue("main", {"cpu": "1"}, ["check", "stock", "provisioning"])

    assert trouble(facts(queues=queues(both)))[0].endswith("that dispatch: check, stock")


def test_webhook_rules_count_with_their_wildcards_and_operations():
    anything = dict.fromkeys(["operations", "apiGroups", "apiVersions", "resources"], ("*",))
    creations = anything | {"operations": ["CREATE"]}

    assert trouble(facts(webhooks=[registration([anything])])) == []
    assert trouble(facts(webhooks=[registration([creations])])) == [
        "Fault manager webhook: it lacks rules for StatefulSet"
    ]
    assert "not registered" in trouble(facts(webhooks=[registration([anything], "kb.io")]))[0]


def test_multikueue_is_a_fault_unless_the_dispatcher_is_known_not_to_run_or_works_beside_it():
    beside = {"configuration": settings(controllerName="acme.example/dispatcher")}
    unelected = {"configuration": settings(leaderElection={"leaderElect": False})}

    assert starts(trouble(facts(kueue=STOCK_ON)), "Fault manager controllers: Kueue's MultiKueue")
    assert starts(trouble(facts(kueue=STOCK_ON, installation=unelected, lease=None)), "Fault")
    assert starts(trouble(facts(kueue=STOCK_ON, lease=None)), NOT_RUNNING, "Warning")
    own = routing(name=beside["configuration"].controller_name)
    assert trouble(facts(kueue=STOCK_ON, installation=beside, routing=own, similar_leases=[])) == []


def test_nominate_mode_needs_multikueue_without_its_dispatcher_and_no_webhook():
    def found(kueue):
        installation = {"configuration": settings(mode="Nominate")}
        return trouble(facts(kueue=kueue, installation=installation, webhooks=[]))

    assert found(replace(STOCK_ON, dispatcher_name="acme.example/dispatcher")) == []
    assert starts(found(STOCK_ON), "Fault manager controllers: Kueue nominates workers itself")
    assert "MultiKueue is off" in found(KueueSettings(KUEUES, runs_multikueue=False))[0]


@pytest.mark.parametrize(
    ("writer", "written", "acquired", "faults"),
    [
        ("kueue", 10, 1000, 1),
        ("kueue", 10, 5, 0),
        ("kueue", 900, 1000, 0),
        ("multicluster-dispatcher", 10, 1000, 0),
    ],
)
def test_only_another_controllers_recent_write_during_our_term_counts(
    writer, written, acquired, faults
):
    entry = {"manager": writer, "subresource": "status", "time": ago(written)}
    of_the_spec = {"manager": "kubectl", "time": ago(1)}

    given = facts(routing=routing(written=[entry, of_the_spec]), lease=lease(acquired=acquired))

    assert len(trouble(given)) == faults


def test_a_lease_that_was_released_or_has_run_out_is_no_rival():
    leases = [lease("released", holder=""), lease("expired", renewed=60)]

    assert trouble(facts(similar_leases=leases)) == []


def test_one_leader_elsewhere_may_be_the_dispatcher_that_was_meant():
    given = facts(lease=None, similar_leases=[lease("elsewhere")])

    assert starts(trouble(given), NOT_RUNNING, "Warning manager controllers: another dispatcher")


def test_installations_clash_unless_they_share_a_lease_or_differ_in_name():
    def found(**second):
        installations = {
            ObjectKey("x", "one"): settings(),
            ObjectKey("y", "two"): settings(**second),
        }
        return trouble(facts(installation={"installed": installations}))

    assert found() == found(controllerName="acme.example/other") == []
    assert "x/one, y/two" in found(namespace="y")[0]
    assert "x/one, y/two" in found(leaderElection={"leaderElect": False})[0]


def pod(name, *gates, queue=QUEUE.name, phase="Running", owner=None):
    spec = {"schedulingGates": [{"name": gate} for gate in gates]}
    result = new(PODS, name, QUEUE.namespace, spec=spec, status={"phase": phase})
    result["metadata"] |= {"labels": {api.QUEUE_NAME: queue}, "ownerReferences": owner or []}
    return result


def test_only_unfinished_pods_of_dispatched_queues_must_be_drained():
    given = facts(
        gated=[
            pod("theirs"),
            pod("ours", f"{names.PREFIX}/remote"),
            pod("done", phase="Succeeded"),
            pod("local", queue="local"),
            pod("part", owner=[{"apiVersion": "apps/v1", "kind": "StatefulSet"}]),
        ]
    )

    [there] = trouble(given)
    _, back = trouble(given, back_to_multikueue=True)

    assert there.endswith(": Pod team/theirs")
    assert back.endswith(": Pod team/ours")


def test_a_job_that_has_no_adapter_must_be_drained_unless_only_this_machine_lacks_it():
    workload = new(api.WORKLOADS, "w", QUEUE.namespace, spec={"queueName": QUEUE.name})
    owner = {"apiVersion": "acme.example/v1", "kind": "Render", "name": "film", "uid": "1"}
    workload["metadata"]["ownerReferences"] = [owner]
    workloads = [Workload(workload)]

    assert trouble(facts(workloads=workloads)) == [
        "Fault manager drain: the dispatcher has no adapter for these: Render team/film"
    ]
    assert starts(
        trouble(
            facts(workloads=workloads, installation={"absent_adapters": ["acme.example/render"]})
        ),
        "NotChecked manager crds",
        "NotChecked manager drain",
    )


def test_a_long_list_is_cut_short():
    assert listed("abcdefghijkl") == "a, b, c, d, e, f, g, h, i, j and 2 more"


@pytest.mark.parametrize("key", [names.NAMESPACE_SELECTOR, names.TAINTS])
def test_a_worker_that_a_malformed_annotation_closes_is_not_healthy(key):
    assert starts(
        trouble(facts(routing=routing(annotations={key: "a b"}))),
        *(f"Fault {name} queues: it gets no jobs, as annotation {key} is" for name in "ab"),
    )
