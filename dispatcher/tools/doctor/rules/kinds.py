"""Job kinds that are not built in: their CRDs, and what else may run or queue their jobs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.holds import AbsentOperator, other_status_writer
from dispatcher.kube.owners import display_kind
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.telemetry.findings import Finding, FindingStatus, fault, listed, warning
from dispatcher.tools.doctor.facts import Fact, Facts, Unread, known


def crds_on_manager(facts: Facts) -> Iterator[Finding]:
    return _about_crds(facts.manager.crd_findings)


def crds_on_worker(facts: Facts, name: str) -> Iterator[Finding]:
    known(facts.workers[name].served)
    return _about_crds(known(facts.workers[name].crd_findings))


def operators(facts: Facts) -> Iterator[Finding]:
    """A job that has ended may date from before the operator was removed."""
    adapters = AdapterRegistry(a for a in _queued_by_us(facts) if a.held_by == AbsentOperator())
    jobs = defaultdict(list)
    for job in known(facts.manager.managed) if any(adapters) else ():
        adapter = adapters.find(job["apiVersion"], job["kind"])
        if adapter and (writer := other_status_writer(job)) and not adapter.outcome(job):
            jobs[writer, display_kind(job["apiVersion"], job["kind"])].append(ObjectKey.of(job))
    for (writer, kind), keys in jobs.items():
        yield fault(
            f"{writer} wrote the status of {kind} {listed(keys)}, so an operator seems to run on "
            f"the manager, and no {kind} is dispatched from the same namespace",
            "Remove that operator but not its CRD, and delete those jobs",
        )


def integrations(facts: Facts) -> Iterator[Finding]:
    for adapter in _queued_by_us(facts):
        name, kueue = (
            f"{adapter.resource.group}/{adapter.resource.kind.lower()}",
            known(facts.manager.kueue),
        )
        if name in kueue.frameworks:
            yield fault(
                f"both Kueue and the dispatcher make Workloads for {adapter.resource.kind}",
                f"Take {name} out of integrations.frameworks in ConfigMap {kueue.config_map}, and "
                "restart Kueue",
            )


def default_queues(facts: Facts, name: str) -> Iterator[Finding]:
    worker = facts.workers[name]
    adapters = [each for each in _queued_by_us(facts) if each.resource in known(worker.served)]
    if not adapters:
        return
    used = {key.namespace for key in known(known(facts.manager.queues).by_worker).get(name, ())}
    defaults = [ObjectKey(namespace, api.DEFAULT_QUEUE) for namespace in used]
    if present := [key for key in defaults if key in known(worker.local_queues)]:
        kinds = [f"{r.kind}.{r.version}.{r.group}" for r in (each.resource for each in adapters)]
        owners = listed(owner for each in adapters for owner in each.pod_owners)
        between = f" and the kind of {owners}" if owners else ""
        yield warning(
            f"with LocalQueue {listed(present)}, its Kueue may charge the Pods of "
            f"{listed(each.resource.kind for each in adapters)} twice",
            f"See that its Kueue has {listed(kinds)}{between} in integrations.externalFrameworks, "
            "and may read them. Or give that LocalQueue another name",
        )


def _queued_by_us(facts: Facts) -> list[PodSetsAdapter]:
    return [each for each in facts.adapters if isinstance(each, PodSetsAdapter)]


def _about_crds(by_adapter: Mapping[str, Fact[Sequence[Finding]]]) -> Iterator[Finding]:
    for name, findings in by_adapter.items():
        if isinstance(findings, Unread):
            yield Finding(FindingStatus.NOT_CHECKED, f"{name}: {findings}", findings.remedy)
        else:
            yield from (replace(each, message=f"{name}: {each.message}") for each in findings)
