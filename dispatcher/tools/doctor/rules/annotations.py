"""Keys under our prefix that nothing reads, and values that cannot be read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import DEPLOYMENTS, Json, ObjectKey
from dispatcher.kueue import api, keys, names
from dispatcher.tools.doctor.facts import Facts, known
from dispatcher.tools.doctor.findings import Finding, fault, listed, warning

_MOST_FINDINGS = 10
_FLAGS = [key for key, rule in keys.ANNOTATIONS.items() if rule.is_flag]


def on_jobs(facts: Facts) -> Iterator[Finding]:
    adapters, queues = (
        AdapterRegistry(facts.installation.adapters),
        known(facts.manager.queues).dispatched,
    )
    for listing in facts.manager.managed, facts.manager.gated:
        jobs = [
            job
            for job in known(listing)
            if ObjectKey(ObjectKey.of(job).namespace, labels_of(job).get(api.QUEUE_NAME, ""))
            in queues
            and (adapter := adapters.find(job["apiVersion"], job["kind"]))
            and not adapter.outcome(job)
        ]
        for problem, titles in _grouped((job, keys.problem_of_job(job)) for job in jobs):
            yield fault(f"{titles} cannot be dispatched: {problem}", "Correct that on the job")
        unreadable = (
            (job, keys.why_unreadable(annotations_of(job), key)) for job in jobs for key in _FLAGS
        )
        for problem, titles in _grouped(unreadable):
            yield warning(f"on {titles}, {problem}", "Correct that on the job")


def on_other_objects(facts: Facts) -> Iterator[Finding]:
    """Only known keys count here: a namespace's labels are the operator's to choose."""
    found = known(facts.manager.related)
    for key, titles in _grouped((obj, key) for obj in found for key in _ignored_keys(obj)):
        places = " or ".join(keys.ANNOTATIONS[key].places)
        yield fault(
            f"{key} has no effect on {titles}",
            f"Move it to the annotations of the {places}; for a Deployment, of its pod template",
        )


def dead_workers(facts: Facts) -> Iterator[Finding]:
    for name, cluster in known(facts.manager.routing).clusters.items():
        if keys.is_yes(annotations_of(cluster), names.DEAD):
            yield warning(
                f"{name} is declared dead, and gets no jobs",
                f"Run `dispatcher leave {name}`, or `dispatcher declare-dead --undo {name}`",
            )
        elif problem := keys.why_unreadable(annotations_of(cluster), names.DEAD):
            yield warning(f"on {name}, {problem}", "Correct that on its MultiKueueCluster")


def _ignored_keys(obj: Json) -> list[str]:
    """A Deployment's Pods are the jobs, so what its template has is in force."""
    is_deployment = obj["kind"] == DEPLOYMENTS.kind
    template = obj["spec"]["template"].get("metadata", {}) if is_deployment else {}
    in_force = template.get("annotations") or {}
    given = annotations_of(obj).items()
    return [key for key, value in given if key in keys.ANNOTATIONS and in_force.get(key) != value]


def _grouped(problems: Iterable[tuple[Json, str | None]]) -> list[tuple[str, str]]:
    """The first few problems, each with the objects that have it."""
    titles = defaultdict(list)
    for obj, problem in problems:
        if problem:
            titles[problem].append(f"{obj['kind']} {ObjectKey.of(obj)}")
    return [(problem, listed(each)) for problem, each in titles.items()][:_MOST_FINDINGS]
