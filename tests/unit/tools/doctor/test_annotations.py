from dispatcher.app.permissions import Permission
from dispatcher.kube.resources import DEPLOYMENTS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from tests.unit.controllers.workload.decision.objects import with_metadata
from tests.unit.tools.doctor.facts import QUEUE, facts, routing, trouble, worker

TYPO = {f"{names.PREFIX}/cluster-selecter": "region=eu"}
SELECTOR = {names.CLUSTER_SELECTOR: "region=eu"}


def job(name, annotations, queue=QUEUE.name):
    return manifests.job(name, QUEUE.namespace, queue, annotations=annotations)


def test_jobs_with_one_mistake_share_a_finding_and_undispatched_ones_have_none():
    jobs = [job("a", TYPO), job("b", TYPO), job("right", SELECTOR), job("local", TYPO, "other")]

    [line] = trouble(facts(managed=jobs))

    assert line.startswith("Fault manager annotations: Job team/a, Job team/b cannot be")
    assert line.endswith(f"did you mean {names.CLUSTER_SELECTOR}?")


def test_an_unreadable_yes_or_no_is_a_warning():
    given = facts(
        managed=[job("a", {names.DESCHEDULE: "never"})],
        routing=routing(annotations={names.DEAD: "very"}),
    )

    on_job, on_worker, _ = trouble(given)

    assert on_job.startswith(f"Warning manager annotations: on Job team/a, {names.DESCHEDULE}")
    assert on_worker.endswith("'very' counts as \"false\"")


def test_a_worker_with_an_unknown_key_is_a_fault_and_a_dead_one_a_warning():
    closed = routing(annotations={f"{names.PREFIX}/namespaceSelector": "team=a"})
    dead = routing(annotations={names.DEAD: "true"})

    assert f"did you mean {names.NAMESPACE_SELECTOR}?" in trouble(facts(routing=closed))[0]
    assert "Warning manager annotations: a is declared dead" in trouble(facts(routing=dead))[0]


def test_a_key_on_an_object_that_is_never_read_is_a_fault():
    def deployment(name, on_template):
        spec = {"template": {"metadata": {"annotations": on_template}}}
        return new(DEPLOYMENTS, name, "team", spec=spec)

    related = (
        new(api.CLUSTER_QUEUES, "main"),
        deployment("wrong", {}),
        deployment("right", SELECTOR),
    )

    [line] = trouble(facts(related=[with_metadata(each, annotations=SELECTOR) for each in related]))

    assert line.endswith("has no effect on ClusterQueue main, Deployment team/wrong")


def test_a_right_that_an_older_role_lacks_is_a_warning_that_names_its_use():
    given = facts(
        installation={"service_account": ObjectKey("system", "dispatcher")},
        denied=[
            Permission("patch", api.GROUP, "multikueueclusters"),
            Permission("patch", "", "secrets", "kueue-system"),
        ],
        a=worker(
            denied=[
                Permission("get", "", "namespaces", name="kube-system"),
                Permission("patch", "jobset.x-k8s.io", "jobsets"),
            ]
        ),
    )

    on_manager, in_namespace, on_worker, for_edits = trouble(given)

    assert on_manager.startswith("Warning manager permissions: service account system/dispatcher")
    assert "patch multikueueclusters.kueue.x-k8s.io, which is needed to" in on_manager
    assert in_namespace.startswith("Warning manager permissions")
    assert for_edits.startswith("Warning a permissions: its kubeconfig may not patch jobsets")
    assert on_worker.startswith(
        "Warning a permissions: its kubeconfig may not get namespaces kube-"
    )
