"""A worker's connection, CRDs, permissions, namespaces and queues."""

from collections.abc import Iterator
from contextlib import suppress

from dispatcher.app.permissions import worker_permissions
from dispatcher.fleet import outage
from dispatcher.fleet.access import Unusable
from dispatcher.kube.errors import BadCredentials, Forbidden, ProxyFailed, Unauthorized
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.quantity import BadQuantity
from dispatcher.kube.resources import Json
from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kube.taints import BadTaint, parse_taints
from dispatcher.kueue import names
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.keys import AnnotatedKind, problem_of
from dispatcher.kueue.prices import BadPrices, is_extended, prices_of
from dispatcher.kueue.queues import LocalQueue
from dispatcher.kueue.workload import Workload
from dispatcher.placement.job import PodSet
from dispatcher.telemetry.findings import Finding, fault, listed, warning
from dispatcher.tools.doctor.facts import KUEUE_ON_WORKERS, Facts, Unread, known
from dispatcher.tools.doctor.findings import denials, without_kueue
from dispatcher.tools.doctor.rules.controllers import is_leading

_EVICTION_SECONDS = 120  # ample for a drain to evict a worker's jobs
_JOIN_AGAIN = "Run `dispatcher join` for this worker again"
_OR_CLOSE = f"or close the worker to the namespace with annotation {names.NAMESPACE_SELECTOR}"


def connection(facts: Facts, name: str) -> Iterator[Finding]:
    match failure := known(facts.workers[name].failure):
        case None:
            return
        case Unusable() | BadCredentials():
            yield fault(f"its credentials cannot be used: {failure}", _JOIN_AGAIN)
        case Unauthorized() | Forbidden():
            yield fault(f"it refuses its kubeconfig's credentials: {failure}", _JOIN_AGAIN)
        case _ if is_leading(facts) and outage.is_active(_cluster(facts, name)):
            raise Unread(
                f"its MultiKueueCluster is active, but from this machine: {failure}",
                "Run this from the manager's network",
            )
        case ProxyFailed():
            yield fault(str(failure), "Check that proxy and its password, or NO_PROXY")
        case _:
            yield fault(
                f"it is unreachable: {failure}",
                "Check its API server, the network, and the address and proxy in its kubeconfig",
            )


def reported_state(facts: Facts, name: str) -> Iterator[Finding]:
    """The dispatcher may fail to use a worker that this machine can reach."""
    active, failure = outage.reported_state(_cluster(facts, name)), facts.workers[name].failure
    is_unexplained = failure is None or isinstance(failure, Unread)
    if is_unexplained and active.get("status") == "False" and is_leading(facts) is not False:
        yield fault(
            f"its MultiKueueCluster is inactive: {active.get('message')}",
            f"See reason {active.get('reason')} in docs/workers.md",
        )


def crds(facts: Facts, name: str) -> Iterator[Finding]:
    served = known(facts.workers[name].served)
    if missing := [kind for kind in KUEUE_ON_WORKERS if kind not in served]:
        yield without_kueue(missing)
    absent = {each.resource for each in facts.adapters if each.resource not in served}
    all_served = [worker.served for worker in facts.workers.values()]
    nowhere = absent.difference(*(absent if isinstance(s, Unread) else s for s in all_served))
    if nowhere:
        yield fault(
            f"no worker serves {listed(kind.kind for kind in nowhere)}, though the manager does",
            "Install the CRD and its operator, or take the kind out of the setting `adapters`",
        )
    if absent - nowhere:
        yield warning(
            f"it does not serve {listed(kind.kind for kind in absent - nowhere)}",
            "Install the CRD and its operator, if such jobs should run there",
        )


def permissions(facts: Facts, name: str) -> Iterator[Finding]:
    configuration, plurals = facts.installation.configuration, facts.manager.plurals
    needed = worker_permissions(facts.adapters, configuration, plurals)
    remedy = f"{_JOIN_AGAIN}, or grant that in its role"
    yield from denials(known(facts.workers[name].denied), needed, "its kubeconfig", remedy)
    if facts.workers[name].has_needless_exec and not facts.installation.is_assumed:
        yield warning("its kubeconfig may create pods/exec, though remotePods is off", _JOIN_AGAIN)


def deletion(facts: Facts, name: str) -> Iterator[Finding]:
    """For a worker whose MultiKueueCluster is being deleted."""
    running = [] if isinstance(facts.manager.workloads, Unread) else _workloads_on(facts, name)
    waits_for = listed(each.key for each in running)
    yield warning(
        "it is being deleted, and gets no new jobs"
        + (f". It stays for Workload {waits_for}" if waits_for else ""),
        f"Let its jobs end, or run `dispatcher drain {name}`. If it is gone for good, run "
        f"`dispatcher declare-dead {name}`",
    )


def drain(facts: Facts, name: str) -> Iterator[Finding]:
    """For a worker whose MultiKueueCluster has a drain's deadline."""
    cordon = Cordon.on(_cluster(facts, name))
    if not cordon:
        yield warning(
            f"annotation {names.DRAIN_DEADLINE} has no effect, as it is not cordoned",
            f"Run `dispatcher uncordon {name}` to remove it",
        )
    elif cordon.problem:
        yield fault(f"its drain evicts nothing: {cordon.problem}", "Correct that, or uncordon it")
    elif cordon.is_due(facts.now.timestamp() - _EVICTION_SECONDS):
        left = listed(each.key for each in _workloads_on(facts, name))
        if left:
            yield warning(
                f"its drain was due at {cordon.when}, and it still has Workload {left}",
                "`dispatcher explain` says why a job stays. Run "
                f"`dispatcher drain {name} --force`, or `dispatcher uncordon {name}`",
            )


def queues(facts: Facts, name: str) -> Iterator[Finding]:
    worker = facts.workers[name]
    present = known(worker.local_queues)
    needed = known(known(facts.manager.queues).by_worker).get(name, ())
    if refusals := [why for why in worker.queues_to_send.values() if why]:
        yield fault(
            f"it cannot be sent a LocalQueue: {listed(refusals)}",
            f"Correct that or create the LocalQueue, {_OR_CLOSE}",
        )
    needed = [key for key in needed if key not in worker.queues_to_send]
    no_namespace = {key for key in needed if key.namespace in worker.absent_namespaces}
    if no_namespace:
        yield fault(
            f"it has no namespace {listed(key.namespace for key in no_namespace)}",
            f"Create that, with LocalQueue {listed(no_namespace)}, or have both sent with the "
            f"setting `dependencies.namespaces`, {_OR_CLOSE}",
        )
    if missing := set(needed) - no_namespace - present.keys():
        yield fault(f"it has no LocalQueue {listed(missing)}", f"Create that, {_OR_CLOSE}")
    stopped = [k for k in needed if k in present and not LocalQueue.from_json(present[k]).active]
    if stopped:
        yield warning(
            f"LocalQueue {listed(stopped)} is stopped or inactive",
            "See its condition Active, and its ClusterQueue's, on the worker",
        )


def estimator(facts: Facts, name: str) -> Iterator[Finding]:
    if trouble := known(facts.estimators[name]):
        yield warning(
            f"placement cannot tell whether pods fit on its nodes, as {trouble}",
            "Check its estimator's Service and log, and the settings under `estimator`",
        )


def annotations(facts: Facts, name: str) -> Iterator[Finding]:
    """A worker that a bad annotation closes needs no queue, so it would look healthy."""
    cluster = _cluster(facts, name)
    if problem := problem_of(AnnotatedKind.CLUSTER, cluster["metadata"]):
        yield fault(f"it gets no jobs: {problem}", "Correct that on its MultiKueueCluster")
        return
    given = annotations_of(cluster)
    for key, parse in (names.NAMESPACE_SELECTOR, Selector.parse), (names.TAINTS, parse_taints):
        try:
            parse(given.get(key, ""))
        except (BadSelector, BadTaint) as error:
            yield fault(
                f"it gets no jobs, as annotation {key} is malformed: {error}",
                "Correct that on its MultiKueueCluster",
            )


def prices(facts: Facts, name: str) -> Iterator[Finding]:
    """A misspelt device is well-formed, and shows only by what the jobs request."""
    try:
        priced = prices_of(_cluster(facts, name))
    except BadPrices as error:
        yield warning(
            f"no cost is counted, as annotation {names.PRICES} is malformed: {error}",
            "Correct that on its MultiKueueCluster",
        )
        return
    if not priced:
        return
    requested: set[str] = set()
    for workload in _workloads_on(facts, name):
        with suppress(BadQuantity):
            for pod_set in map(PodSet.from_json, workload.spec.get("podSets") or ()):
                requested.update(filter(is_extended, pod_set.requests))
    if unpriced := requested - priced.keys():
        yield warning(
            f"its jobs request {listed(unpriced)}, but it has prices only for {listed(priced)}",
            f"Correct annotation {names.PRICES} on its MultiKueueCluster. A price may be 0",
        )


def _workloads_on(facts: Facts, name: str) -> list[Workload]:
    workloads = known(facts.manager.workloads)
    return [each for each in workloads if each.cluster_name == name and not each.finish]


def _cluster(facts: Facts, name: str) -> Json:
    return known(facts.manager.routing).clusters[name]
