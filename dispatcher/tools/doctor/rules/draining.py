"""What cannot be handed over between MultiKueue and the dispatcher, as docs/migrating.md lists."""

from collections.abc import Iterator

from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.meta import labels_of, owners_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.tools.doctor.facts import Facts, Unread, known
from dispatcher.tools.doctor.findings import Finding, fault, listed


def ungated(facts: Facts) -> Iterator[Finding]:
    if jobs := _unfinished(facts, is_held=False):
        yield fault(
            "without the dispatcher's scheduling gate, these run on the manager unless "
            f"MultiKueue holds them back: {listed(jobs)}",
            "Let them end or delete them before the switch, and create them again after it",
        )


def gated(facts: Facts) -> Iterator[Finding]:
    if jobs := _unfinished(facts, is_held=True):
        yield fault(
            "MultiKueue would copy the dispatcher's scheduling gate, and so never start these: "
            f"{listed(jobs)}",
            "Let them end or delete them before you switch back, and create them again after it",
        )


def without_adapter(facts: Facts) -> Iterator[Finding]:
    adapters, queues = (
        AdapterRegistry(facts.installation.adapters),
        known(facts.manager.queues).dispatched,
    )
    strangers = [
        f"{owner.kind} {ObjectKey(workload.key.namespace, owner.name)}"
        for workload in known(facts.manager.workloads)
        if ObjectKey(workload.key.namespace, workload.spec.get("queueName", "")) in queues
        and not workload.finish
        and (owner := workload.owner)
        and not adapters.find(owner.api_version, owner.kind)
    ]
    if strangers and facts.installation.absent_adapters:
        raise Unread(f"this machine has no adapter for {listed(strangers)}")
    if strangers:
        yield fault(
            f"the dispatcher has no adapter for these: {listed(strangers)}",
            "Enable an adapter for their kinds, or let them end before the switch",
        )


def _unfinished(facts: Facts, *, is_held: bool) -> list[str]:
    adapters, queues = (
        AdapterRegistry(facts.installation.adapters),
        known(facts.manager.queues).dispatched,
    )
    controller_names = {facts.installation.configuration.controller_name, api.MULTIKUEUE}
    return [
        f"{job['kind']} {ObjectKey.of(job)}"
        for job in known(facts.manager.gated)
        if ObjectKey(ObjectKey.of(job).namespace, labels_of(job).get(api.QUEUE_NAME, "")) in queues
        and not _is_part_of_another(job, adapters)
        and (adapter := adapters.find(job["apiVersion"], job["kind"]))
        and not adapter.outcome(job)
        and is_held == (adapter.why_not_held(job, controller_names) is None)
    ]


def _is_part_of_another(job: Json, adapters: AdapterRegistry) -> bool:
    """Such as a StatefulSet's Pod, which would only come back if it were deleted."""
    return any(adapters.find(owner["apiVersion"], owner["kind"]) for owner in owners_of(job))
