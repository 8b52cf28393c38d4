"""The checks. Each raises a `Violation` for the first promise that it finds broken."""

from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.conformance import queueing
from dispatcher.jobs.conformance.subject import (
    AdapterUnderTest,
    counters_in,
    edits_of,
    mappings_in,
    require,
    suspended,
    with_status,
)
from dispatcher.jobs.fields import value_at
from dispatcher.kube.meta import merged
from dispatcher.kube.needs import NEED_KINDS
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue.api import MULTIKUEUE, QUEUE_NAME
from dispatcher.kueue.podsets import pod_specs_in

TIME_TO_LIVE = "ttlSecondsAfterFinished"

_OUR_NAMES = (MULTIKUEUE,)
_IDENTIFYING = (
    ("apiVersion",),
    ("kind",),
    ("metadata", "namespace"),
    ("metadata", "name"),
    ("metadata", "labels", QUEUE_NAME),
)


def identity(subject: AdapterUnderTest) -> None:
    name, resource = (getattr(subject.adapter, each, None) for each in ("name", "resource"))
    require(name and isinstance(name, str), "set `name`, such as render.example/renderjob")
    require(isinstance(resource, Resource), "set `resource` to the kind's Resource")
    ours = subject.adapter.resource.api_version, subject.adapter.resource.kind
    samples = subject.sample.get("apiVersion"), subject.sample.get("kind")
    require(
        ours == samples,
        f"`resource` is for {ours}, but the sample is {samples}",
        f"name is for {ours}, but the sample is {samples}",
    )


def holding(subject: AdapterUnderTest) -> None:
    queueing.holding(subject)
    held = subject.ask_for_mapping("held", subject.submitted)
    refusal = subject.ask("why_not_held", held, _OUR_NAMES)
    require(
        refusal is None,
        f"why_not_held refuses what `held` returns: {refusal}",
        f"heldBy does not hold the sample: {refusal}",
    )
    require(
        subject.ask("held", held) == held,
        "held changes a job that is held already, and a webhook may be called twice",
    )


def copy(subject: AdapterUnderTest) -> None:
    job, new_copy = subject.job, subject.new_copy
    for path in _IDENTIFYING:
        is_kept = value_at(new_copy, path) == value_at(job, path)
        require(
            is_kept,
            f"copy_of must keep {'.'.join(path)}",
            f"heldBy, drop and set must leave {'.'.join(path)} alone",
        )
    require(
        queueing.is_held_by_absence(subject) or subject.ask("why_not_held", new_copy, _OUR_NAMES),
        "why_not_held accepts the copy, so the worker would not run it either. "
        "copy_of must undo `held`, and why_not_held must give a reason for a job that is not held",
        "set puts the value of heldBy in the copy, so the worker would not run it either",
    )
    require(
        _containers_of(subject, new_copy) == _containers_of(subject, job),
        "copy_of changes the containers, so the copy would not match its Workload",
        "drop or set changes the containers, so the copy would not match its Workload",
    )


def suspension(subject: AdapterUnderTest) -> None:
    def flags(job: Json) -> list[object]:
        return [each["suspend"] for each in mappings_in(job.get("spec")) if "suspend" in each]

    if isinstance(subject.adapter, PodSetsAdapter):
        queueing.suspension(subject)
        return
    require(
        not flags(subject.job) or True in flags(subject.new_copy),
        "copy_of must set `suspend`, so that only the worker's Kueue starts the copy",
        "give the field's path in suspend, so that only the worker's Kueue starts the copy",
    )


def ttl(subject: AdapterUnderTest) -> None:
    require(
        not any(TIME_TO_LIVE in each for each in mappings_in(subject.new_copy.get("spec"))),
        f"copy_of must drop {TIME_TO_LIVE}, or the copy may vanish before its result is seen",
        f"add the path of {TIME_TO_LIVE} to drop, or the copy may vanish before its result is seen",
    )


def outcome(subject: AdapterUnderTest) -> None:
    job = subject.job
    for name, unfinished in ("new", job), ("running", with_status(job, subject.running or {})):
        require(
            subject.ask("outcome", unfinished) is None,
            f"outcome says that a {name} job ended",
            f"succeededWhen or failedWhen is true for a {name} job",
        )
    if not subject.adapter.tells_outcome:
        return
    for name, status in subject.ends.items():
        succeeded = name == "succeeded"
        require(
            subject.result_of(status) == succeeded,
            f"outcome must be Outcome({succeeded}) for the status `{name}`",
            f"{name}When must be true for the status `{name}`"
            + ("" if succeeded else ", and succeededWhen false"),
        )


def status(subject: AdapterUnderTest) -> None:
    if not subject.adapter.reports_status:
        return
    job, copy = subject.job, subject.copy
    require(
        not subject.ask_for_mapping("status_from", job, copy),
        "status_from makes up a status, though neither the job nor its copy has one",
    )
    for name, given in subject.statuses.items():
        reporting = with_status(copy, given)
        reported = subject.ask_for_mapping("status_from", job, reporting)
        require(
            reported,
            f"status_from brings nothing back of the status `{name}`",
            f"copyStatus names no field of the status `{name}`",
        )
        require(
            subject.ask("status_from", with_status(job, reported), reporting) == reported,
            f"status_from does not settle on the status `{name}`, so it would be written for ever",
        )
    for name, given in subject.ends.items():
        # A quick copy may end before Kueue has started the job on the manager.
        for each in job, suspended(job, True):
            reported = subject.ask_for_mapping("status_from", each, with_status(copy, given))
            require(
                subject.result_of(reported) == subject.result_of(given),
                f"status_from loses the result in the status `{name}`, so the job could run again",
                f"copyStatus leaves out what {name}When reads, so the job could run again",
            )


def eviction(subject: AdapterUnderTest) -> None:
    def without_copy(status: Json) -> Json:
        return subject.ask_for_mapping("status_without_copy", with_status(subject.job, status))

    require(
        subject.ask_for_mapping("status_without_copy", subject.job) == {},
        "status_without_copy must return {} for a job that has no status",
    )
    for name, status in subject.ends.items():
        require(
            without_copy(status) == status,
            f"status_without_copy changes the status `{name}`, which is final",
            f"{name}When is false for the status `{name}`, so an eviction would change it",
        )
    if not (subject.running and subject.adapter.reports_status):
        return
    idle = without_copy(subject.running)
    require(
        idle != subject.running,
        "status_without_copy leaves the status `running` as it is, so an evicted job would keep "
        "its quota",
        "activeWhen must be true for the status `running`, or an evicted job would still look "
        "as if it ran",
    )
    require(
        subject.result_of(idle) is None,
        "status_without_copy makes a running job look ended, so it would never be dispatched again",
        "succeededWhen or failedWhen is true once statusWithoutCopy is set, so an evicted job "
        "would never be dispatched again",
    )
    require(
        without_copy(idle) == idle,
        "status_without_copy changes its own answer, so it would be written for ever",
        "statusWithoutCopy must make activeWhen false, or it would be written for ever",
    )
    require(
        not any(None in each.values() for each in mappings_in(idle)),
        "status_without_copy returns None in a field, which the server drops. Leave the field out",
        "statusWithoutCopy has null inside a value. Give that field a path of its own",
    )


def reclaiming(subject: AdapterUnderTest) -> None:
    if not (subject.reclaimed and subject.running):
        return
    job, before = with_status(subject.job, subject.reclaimed), counters_in(subject.running)
    risen = {p: n for p, n in counters_in(subject.reclaimed).items() if n > before.get(p, 0)}
    new_copy = with_status(subject.copy, subject.running)
    for method, arguments in ("status_without_copy", [job]), ("status_from", [job, new_copy]):
        after = counters_in(subject.ask_for_mapping(method, *arguments))
        for path, count in risen.items():
            require(
                after.get(path, 0) >= count,
                f"{method} lowers {path} of a job that starts again, so Kueue would never free "
                "its quota",
                f"add {path} to neverLowered, or Kueue would never free the quota of a job "
                "that starts again",
            )


def edits(subject: AdapterUnderTest) -> None:
    job, copy = subject.job, subject.copy
    for each in job, suspended(job, True):
        patch = subject.ask("edits_to_forward", each, copy)
        require(not patch, f"edits_to_forward has {patch} for a copy that is up to date")
    for edited in (job | {"spec": spec} for spec in edits_of(job.get("spec"))):
        if patch := subject.ask("edits_to_forward", edited, copy):
            require(
                subject.adapter.forwards_edits,
                "edits_to_forward has a patch, so set `forwarded_fields` or `forwards_other_edits`",
            )
            require(
                not subject.ask("edits_to_forward", edited, merged(copy, patch)),
                f"edits_to_forward is not content with its own patch {patch}, so it would be sent "
                "for ever",
            )


def resizing(subject: AdapterUnderTest) -> None:
    job, copy = subject.job, subject.copy
    counts = {each["name"]: each["count"] for each in _pod_sets_of(subject)}
    if not counts:
        return
    patch = subject.ask("resize", job, copy, counts)
    require(not patch, f"resize has {patch} for a copy that has the right size")
    halved = {name: count // 2 for name, count in counts.items()}
    if patch := subject.ask("resize", job, copy, halved):
        require(subject.adapter.resizes, "resize has a patch, so `resizes` must be true")
        require(
            not subject.ask("resize", job, merged(copy, patch), halved),
            "resize is not content with its own patch, so it would be sent for ever",
        )


def autoscaling(subject: AdapterUnderTest) -> None:
    autoscaler, job = subject.adapter.autoscaler, subject.job
    if not (autoscaler and subject.ask("autoscaler.is_enabled", job)):
        return
    require(
        subject.ask("autoscaler.is_enabled", subject.copy),
        "copy_of must keep the autoscaler enabled",
    )
    name = subject.ask("autoscaler.target_name", subject.copy)
    if autoscaler.target != subject.adapter.resource:  # the kit has no sample of the target
        return
    require(name == job["metadata"]["name"], "autoscaler.target_name must name the copy")
    subject.ask_for_mapping("autoscaler.counts", subject.copy)
    annotations = subject.ask("autoscaler.annotations_to_charge", job, subject.copy) or {}
    charged = merged(job, {"metadata": {"annotations": annotations}})
    edited = merged(subject.copy, {"metadata": {"generation": 2}})
    require(
        not subject.ask("autoscaler.annotations_to_charge", charged, edited),
        "autoscaler.annotations_to_charge changes though the counts do not, so the job would be "
        "written again and again",
    )


def pods(subject: AdapterUnderTest) -> None:
    # A kind such as SparkApplication has pod sets, and yet no pod spec.
    is_sized_by_us = isinstance(subject.adapter, PodSetsAdapter)
    containers = _containers_of(subject, subject.job)
    has_pods = pod_specs_in(subject.job) if is_sized_by_us else _pod_sets_of(subject)
    require(
        containers or not has_pods,
        "pod_specs finds no pod, so no ConfigMap or Secret would travel with the job",
        "podTemplates finds no Pod, so no ConfigMap or Secret would travel with the job",
    )
    needs = subject.ask("needs", subject.job)
    require(
        isinstance(needs, set)
        and all(isinstance(each, tuple) and each[0] in NEED_KINDS for each in needs),
        f"needs must return a set of (kind, name), with kinds among {', '.join(NEED_KINDS)}",
    )


def _containers_of(subject: AdapterUnderTest, job: Json) -> list[object]:
    specs = subject.ask("pod_specs", job)
    require(
        isinstance(specs, list) and all(value_at(s, ("containers",)) is not None for s in specs),
        "pod_specs must return a list of pod specs: the `spec` of each template",
        "each path in podTemplates must lead to a template that has spec.containers",
    )
    return [(spec["containers"], spec.get("initContainers")) for spec in specs]


def _pod_sets_of(subject: AdapterUnderTest) -> list[Json]:
    if isinstance(subject.adapter, PodSetsAdapter):
        return subject.pod_sets_of(subject.job)
    pod_sets = subject.ask("pod_sets", subject.submitted) or []
    shape = {"name": str, "count": int, "template": dict}
    require(
        all(isinstance(value_at(each, (f,)), t) for each in pod_sets for f, t in shape.items()),
        "pod_sets must return None, or a list in which each has a name, a count and a template",
    )
    return list(pod_sets)


_IN_ORDER = (
    identity,
    holding,
    pods,
    copy,
    suspension,
    queueing.size,
    queueing.flavors,
    queueing.charging,
    queueing.readiness,
    ttl,
    outcome,
    status,
    eviction,
    reclaiming,
    edits,
    resizing,
    autoscaling,
)
CHECKS: dict[str, queueing.Check] = {check.__name__: check for check in _IN_ORDER}
