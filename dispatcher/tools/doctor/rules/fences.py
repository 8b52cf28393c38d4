"""Fences that cannot be read or leave a queue no worker, and jobs that run outside theirs."""

from collections import defaultdict
from collections.abc import Iterator

from dispatcher.kueue import names
from dispatcher.kueue.fence import HOW_TO_MOVE
from dispatcher.telemetry.findings import Finding, fault, listed, warning
from dispatcher.tools.doctor.facts import Facts, Unread, known


def may_exist(facts: Facts) -> bool:
    queues = facts.manager.queues
    fences = None if isinstance(queues, Unread) else queues.fences
    return isinstance(fences, Unread) or bool(fences and fences.by_namespace)


def selectors(facts: Facts) -> Iterator[Finding]:
    queues = known(facts.manager.queues)
    if not (fences := known(queues.fences)):
        return
    for namespace, fence in sorted(fences.by_namespace.items()):
        if fence.problem:
            message = f"the jobs of Namespace {namespace} are held: {fence.problem}"
            yield fault(message, "Correct that on the Namespace")
        elif closed := [
            key.name
            for key, route in sorted(queues.routes.items())
            if key.namespace == namespace and fences.problem(namespace, route.clusters)
        ]:
            yield fault(
                f'the fence of Namespace {namespace}, "{fence.text}", matches no worker of '
                f"LocalQueue {listed(closed)}",
                "Label a worker's MultiKueueCluster, or change the Namespace's annotation "
                f"{names.CLUSTER_SELECTOR}",
            )


def jobs_outside(facts: Facts) -> Iterator[Finding]:
    if not (fences := known(known(facts.manager.queues).fences)):
        return
    outside = defaultdict(list)
    for workload in known(facts.manager.workloads):
        cluster = None if workload.finish else workload.cluster_name
        if cluster and (why := fences.outside(workload.key.namespace, (cluster,))):
            outside[cluster, why[cluster]].append(str(workload.key))
    for (cluster, cause), workloads in sorted(outside.items()):
        yield warning(
            f'these Workloads still run on "{cluster}", which is {cause}: {listed(workloads)}',
            f"Each may run to its end. {HOW_TO_MOVE}",
        )
