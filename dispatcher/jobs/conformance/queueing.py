"""The checks for a `PodSetsAdapter`, for which the dispatcher does Kueue's part."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import TypeAlias

from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.conformance.subject import (
    AdapterUnderTest,
    Violation,
    require,
    with_status,
)
from dispatcher.jobs.holds import AbsentOperator, FieldValue, Hold
from dispatcher.kube.meta import labels_of, merged
from dispatcher.kube.pods import pod_requests
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, names
from dispatcher.kueue.pod_set_info import PodSetInfo
from dispatcher.kueue.podsets import templates_in

Check: TypeAlias = Callable[[AdapterUnderTest], None]

POD_SET_FIELDS = ("nodeSelector", "tolerations", "labels")

_OPERATORS_WRITE = {"manager": "operator", "subresource": "status", "fieldsV1": {"f:status": {}}}


def _for_pod_sets_adapters(check: Callable[[AdapterUnderTest, PodSetsAdapter], None]) -> Check:
    @wraps(check)
    def checking(subject: AdapterUnderTest) -> None:
        if isinstance(subject.adapter, PodSetsAdapter):
            check(subject, subject.adapter)

    return checking


def is_held_by_absence(subject: AdapterUnderTest) -> bool:
    """Such a job looks the same on the manager and on a worker."""
    adapter = subject.adapter
    return isinstance(adapter, PodSetsAdapter) and isinstance(adapter.held_by, AbsentOperator)


@_for_pod_sets_adapters
def holding(subject: AdapterUnderTest, adapter: PodSetsAdapter) -> None:
    require(
        isinstance(adapter.held_by, Hold),
        "set `held_by` to ManagedBy(), FieldValue(path, value) or AbsentOperator()",
    )
    if is_held_by_absence(subject):
        operated = with_status(subject.job, subject.running or {"phase": "Running"})
        operated = merged(operated, {"metadata": {"managedFields": [_OPERATORS_WRITE]}})
        require(
            subject.ask("why_not_held", operated, ()),
            "why_not_held accepts a job whose status an operator wrote on the manager, so it "
            "would run there and on a worker",
        )


@_for_pod_sets_adapters
def suspension(subject: AdapterUnderTest, adapter: PodSetsAdapter) -> None:
    if (suspend := adapter.suspend) is None:
        return
    require(isinstance(suspend, FieldValue), "set `suspend` to FieldValue(path, value) or None")
    unsuspended = subject.ask_for_mapping("held", suspend.released(subject.submitted))
    copy = subject.ask_for_mapping("copy_of", unsuspended)
    require(
        not suspend.is_in(copy),
        "copy_of leaves the value of `suspend` in the copy, so it would never start",
        "set puts the value of suspend in the copy, so it would never start",
    )
    created = merged(suspend.held(copy), {"metadata": {"annotations": {names.NOT_STARTED: "true"}}})
    require(
        subject.ask("is_suspended", created) and not subject.ask("is_suspended", copy),
        "is_suspended must be true of a copy until the dispatcher starts it, and false after that",
    )
    require(
        subject.ask("outcome", created) is None,
        "outcome says that a suspended copy ended, so no job would ever start",
        "succeededWhen or failedWhen is true for a suspended copy, so no job would ever start",
    )


@_for_pod_sets_adapters
def size(subject: AdapterUnderTest, _: PodSetsAdapter) -> None:
    job, charge = subject.job, _charge_of(subject, subject.job)
    require(
        any(count for _, count, _ in charge),
        "pod_sets counts no Pod, so nothing is charged",
        "podSets counts no Pod, so nothing is charged",
    )
    for name, status in subject.statuses.items():
        require(
            subject.pod_sets_of(with_status(job, status)) == subject.pod_sets_of(job),
            f"pod_sets changes with the status `{name}`, which would be taken for an edit",
        )
    require(
        _charge_of(subject, subject.new_copy) == charge,
        "the copy has other pod sets than the job, so it would not run what was charged",
        "drop or set changes what podSets reads, so the copy would not run what was charged",
    )


@_for_pod_sets_adapters
def flavors(subject: AdapterUnderTest, _: PodSetsAdapter) -> None:
    copy, pod_sets = subject.new_copy, subject.pod_sets_of(subject.job)
    infos = pod_set_infos_for(pod_sets)
    placed = subject.ask_for_mapping("with_pod_set_infos", copy, infos)
    for path in _lost(copy, placed):
        raise Violation(
            f"with_pod_set_infos must only add, but it changes {path}",
            f"podFields must only add, but it changes {path}",
        )
    in_use = {each["name"] for each in pod_sets if each["count"]}
    has_templates = any(templates_in(copy))
    for field in POD_SET_FIELDS:
        reached = pod_sets_reached(placed, infos, field)
        for name in sorted(in_use - reached) if reached or has_templates else ():
            raise Violation(
                f"with_pod_set_infos does not add the {field} of pod set {name}, which its Pods "
                "need on the worker",
                f"podFields needs a path for the {field} of pod set {name}, which its Pods need on "
                "the worker",
            )
    for pod_set in subject.pod_sets_of(placed):
        reached = pod_sets_reached(pod_set["template"], infos, "nodeSelector")
        require(
            not reached or pod_set["name"] in reached,
            f"with_pod_set_infos gives pod set {pod_set['name']} the nodeSelector of another",
            f"pod set {pod_set['name']} gets the nodeSelector of another. Name its podSet in "
            "podFields",
        )


@_for_pod_sets_adapters
def charging(subject: AdapterUnderTest, _: PodSetsAdapter) -> None:
    copy = subject.new_copy
    for _path, template in templates_in(copy):
        template.update(merged(template, {"metadata": {"labels": {api.QUEUE_NAME: "queue"}}}))
    infos = pod_set_infos_for(subject.pod_sets_of(subject.job))
    placed = subject.ask_for_mapping("with_pod_set_infos", copy, infos)
    templates = (each for path, each in templates_in(placed) if path and "metadata" in each)
    require(
        not any(api.QUEUE_NAME in labels_of(each) for each in templates),
        f"with_pod_set_infos leaves {api.QUEUE_NAME} in a pod template, so the worker's Kueue "
        "would charge those Pods again. Use PodSetInfo.added_to",
        "podFields needs the path of each pod template's labels, or the worker's Kueue could "
        "charge those Pods again",
    )


@_for_pod_sets_adapters
def readiness(subject: AdapterUnderTest, _: PodSetsAdapter) -> None:
    require(isinstance(subject.ask("pods_ready", subject.copy), bool), "pods_ready must be a bool")
    if subject.running:
        require(
            subject.ask("pods_ready", with_status(subject.copy, subject.running)),
            "pods_ready is false for the status `running`, so Kueue would evict a healthy job",
            "readyWhen is false for the status `running`, so Kueue would evict a healthy job",
        )


def pod_set_infos_for(pod_sets: Iterable[Json]) -> dict[str, PodSetInfo]:
    """Each has keys of its own, by which `pod_sets_reached` finds it wherever it is put."""
    return {
        name: PodSetInfo(
            node_selector={_key_for(name, "nodeSelector"): "true"},
            tolerations=[{"key": _key_for(name, "tolerations"), "operator": "Exists"}],
            labels={_key_for(name, "labels"): "true"},
        )
        for name in (each["name"] for each in pod_sets)
    }


def pod_sets_reached(obj: Json, pod_sets: Iterable[str], field: str) -> set[str]:
    """Those whose `field`, as `pod_set_infos_for` gives it, is somewhere in the object."""
    text = repr(obj)
    return {name for name in pod_sets if _key_for(name, field) in text}


def _key_for(pod_set: str, field: str) -> str:
    return f"conformance.{pod_set}.example/{field}"


def _charge_of(subject: AdapterUnderTest, job: Json) -> list[tuple[str, int, object]]:
    pod_sets = subject.pod_sets_of(job)
    try:
        return [(s["name"], s["count"], pod_requests(s["template"]["spec"])) for s in pod_sets]
    except (AttributeError, TypeError, ValueError) as error:
        raise Violation(
            f"pod_sets gives requests that cannot be read: {error}",
            f"podSets gives requests that cannot be read: {error}",
        ) from None


def _lost(before: object, after: object, path: str = "") -> Iterator[str]:
    """The paths of what was changed or removed. Text may grow, as a patch in a string does."""
    if isinstance(before, dict) and isinstance(after, dict):
        for field in before.keys() - {api.QUEUE_NAME}:
            yield from _lost(before[field], after.get(field), f"{path}.{field}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=False)):
            yield from _lost(old, new, f"{path}[{index}]")
    elif before and before != after and not (isinstance(before, str) and isinstance(after, str)):
        yield path.removeprefix(".")
