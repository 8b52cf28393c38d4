"""Jobs with bad annotations or sizes, and those that a switch to or from MultiKueue must drain."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from dispatcher.jobs.adapter import AdapterRegistry, BadJob, JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.sizing import AdapterFailure, size_of
from dispatcher.kube.meta import annotations_of, labels_of, owners_of
from dispatcher.kube.owners import display_kind
from dispatcher.kube.resources import DEPLOYMENTS, Json, ObjectKey
from dispatcher.kueue import api, keys
from dispatcher.telemetry.findings import Finding, fault, listed, warning
from dispatcher.tools.doctor.facts import Fact, Facts, Unread, known

_MOST_FINDINGS = 10
_FLAGS = [key for key, rule in keys.ANNOTATIONS.items() if rule.is_flag]


def annotations(facts: Facts) -> Iterator[Finding]:
    for listing in facts.manager.managed, facts.manager.gated:
        jobs = [job for job, _ in _unfinished(facts, listing)]
        for problem, titles in _grouped((job, keys.problem_of_job(job)) for job in jobs):
            yield fault(f"{titles} cannot be dispatched: {problem}", "Correct that on the job")
        unreadable = (
            (job, keys.why_unreadable(annotations_of(job), key)) for job in jobs for key in _FLAGS
        )
        for problem, titles in _grouped(unreadable):
            yield warning(f"on {titles}, {problem}", "Correct that on the job")


def sizes(facts: Facts) -> Iterator[Finding]:
    running = {
        each.owner.uid for each in known(facts.manager.workloads) if each.owner and each.is_admitted
    }
    titles = defaultdict(list)
    for job, adapter in _unfinished(facts, facts.manager.managed):
        if error := _why_unsized(job, adapter):
            is_running = job["metadata"].get("uid") in running
            effect = "could not be dispatched again" if is_running else "cannot be queued"
            remedy = "Correct that on the job"
            if isinstance(error, AdapterFailure):
                remedy = f"Correct the adapter {adapter.name}, unless the job is malformed"
            titles[f"{effect}: {error}", remedy].append(_title_of(job))
    for (problem, remedy), each in islice(titles.items(), _MOST_FINDINGS):
        yield fault(f"{listed(each)} {problem}", remedy)


def misplaced_annotations(facts: Facts) -> Iterator[Finding]:
    """Only known keys count here: a namespace's labels are the operator's to choose."""
    found = known(facts.manager.related)
    for key, titles in _grouped((obj, key) for obj in found for key in _ignored_keys(obj)):
        places = " or ".join(keys.ANNOTATIONS[key].places)
        yield fault(
            f"{key} has no effect on {titles}",
            f"Move it to the annotations of the {places}; for a Deployment, of its pod template",
        )


def ungated(facts: Facts) -> Iterator[Finding]:
    if jobs := _gateable_jobs(facts, is_held=False):
        yield fault(
            "without the dispatcher's scheduling gate, these run on the manager unless "
            f"MultiKueue holds them back: {listed(jobs)}",
            "Let them end or delete them before the switch, and create them again after it",
        )


def gated(facts: Facts) -> Iterator[Finding]:
    if jobs := _gateable_jobs(facts, is_held=True):
        yield fault(
            "MultiKueue would copy the dispatcher's scheduling gate, and so never start these: "
            f"{listed(jobs)}",
            "Let them end or delete them before you switch back, and create them again after it",
        )


def queued_by_us(facts: Facts) -> Iterator[Finding]:
    found = _unfinished(facts, facts.manager.managed)
    jobs = [job for job, adapter in found if isinstance(adapter, PodSetsAdapter)]
    if titles := listed(map(_title_of, jobs)):
        yield fault(
            f"only the dispatcher can queue and run these: {titles}",
            "Let them end or delete them before you switch back",
        )


def without_adapter(facts: Facts) -> Iterator[Finding]:
    adapters, queues = (
        AdapterRegistry(facts.installation.adapters),
        known(facts.manager.queues).dispatched,
    )
    unsupported = [
        f"{display_kind(owner.api_version, owner.kind)} {workload.key.namespace}/{owner.name}"
        for workload in known(facts.manager.workloads)
        if ObjectKey(workload.key.namespace, workload.spec.get("queueName", "")) in queues
        and not workload.finish
        and (owner := workload.owner)
        and not adapters.find(owner.api_version, owner.kind)
    ]
    if unsupported and facts.installation.absent_adapters:
        raise Unread(f"this machine has no adapter for {listed(unsupported)}")
    if unsupported:
        yield fault(
            f"the dispatcher has no adapter for these: {listed(unsupported)}",
            "Enable an adapter for their kinds, or let them end before the switch",
        )


def _unfinished(facts: Facts, listing: Fact[Sequence[Json]]) -> list[tuple[Json, JobAdapter]]:
    """Those of the listed jobs that are in a dispatched queue."""
    adapters, queues = (
        AdapterRegistry(facts.installation.adapters),
        known(facts.manager.queues).dispatched,
    )
    return [
        (job, adapter)
        for job in known(listing)
        if ObjectKey(ObjectKey.of(job).namespace, labels_of(job).get(api.QUEUE_NAME, "")) in queues
        and (adapter := adapters.find(job["apiVersion"], job["kind"]))
        and not adapter.outcome(job)
    ]


def _why_unsized(job: Json, adapter: JobAdapter) -> BadJob | None:
    try:
        if isinstance(adapter, PodSetsAdapter):
            size_of(adapter, job)
    except BadJob as error:
        return error
    return None


def _gateable_jobs(facts: Facts, *, is_held: bool) -> list[str]:
    adapters = AdapterRegistry(facts.installation.adapters)
    controller_names = {facts.installation.configuration.controller_name, api.MULTIKUEUE}
    return [
        _title_of(job)
        for job, adapter in _unfinished(facts, facts.manager.gated)
        if not _is_part_of_another(job, adapters)
        and is_held == (adapter.why_not_held(job, controller_names) is None)
    ]


def _is_part_of_another(job: Json, adapters: AdapterRegistry) -> bool:
    """Such as a StatefulSet's Pod, which would only come back if it were deleted."""
    return any(adapters.find(owner["apiVersion"], owner["kind"]) for owner in owners_of(job))


def _ignored_keys(obj: Json) -> list[str]:
    """A Deployment's Pods are the jobs, so what its template has is in force."""
    is_deployment = obj["kind"] == DEPLOYMENTS.kind
    template = obj["spec"]["template"].get("metadata", {}) if is_deployment else {}
    in_force = template.get("annotations") or {}
    given = annotations_of(obj).items()
    return [key for key, value in given if key in keys.ANNOTATIONS and in_force.get(key) != value]


def _title_of(obj: Json) -> str:
    return f"{display_kind(obj.get('apiVersion', ''), obj['kind'])} {ObjectKey.of(obj)}"


def _grouped(problems: Iterable[tuple[Json, str | None]]) -> list[tuple[str, str]]:
    """The first few problems, each with the objects that have it."""
    titles = defaultdict(list)
    for obj, problem in problems:
        if problem:
            titles[problem].append(_title_of(obj))
    return [(problem, listed(each)) for problem, each in titles.items()][:_MOST_FINDINGS]
