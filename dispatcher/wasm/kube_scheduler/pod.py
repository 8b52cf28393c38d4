"""A job's first pod set, as a Pod named after the job. Numbers are those of k8s.io/api's fields."""

from dispatcher.kube.resources import Json
from dispatcher.placement import Job
from dispatcher.wasm.annotations import visible
from dispatcher.wasm.kube_scheduler.protobuf import (
    integer,
    message,
    quantity_map,
    text,
    text_map,
    texts,
)


def encode_pod(job: Job) -> bytes:
    template = job.pod_sets[0].template if job.pod_sets else {}
    own = template.get("metadata") or {}
    metadata = message(
        1,
        text(1, job.name),
        text(3, job.namespace),
        text(5, job.uid),
        text_map(11, {**job.labels, **(own.get("labels") or {})}),
        text_map(12, visible({**job.annotations, **(own.get("annotations") or {})})),
    )
    return metadata + _spec(template.get("spec") or {}, job.priority) + message(3)


def _spec(spec: Json, priority: int) -> bytes:
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity")
    return message(
        2,
        *(_container(2, each) for each in spec.get("containers") or ()),
        text_map(7, spec.get("nodeSelector")),
        text(10, spec.get("nodeName")),
        message(18, _node_affinity(node_affinity)) if node_affinity else b"",
        text(19, spec.get("schedulerName")),
        *(_container(20, each) for each in spec.get("initContainers") or ()),
        *map(_toleration, spec.get("tolerations") or ()),
        text(24, spec.get("priorityClassName")),
        integer(25, priority),
        quantity_map(32, spec.get("overhead")),
        _resources(40, spec["resources"]) if spec.get("resources") else b"",
    )


def _container(number: int, container: Json) -> bytes:
    """Guests dereference these three without looking, so none is ever left out."""
    name, image = container.get("name", ""), container.get("image", "")
    resources = container.get("resources") or {}
    # The API server fills these in for a Pod, but not for a template.
    requests = {**(resources.get("limits") or {}), **(resources.get("requests") or {})}
    filled = _resources(8, {**resources, "requests": requests})
    return message(number, text(1, name), text(2, image), filled)


def _resources(number: int, resources: Json) -> bytes:
    limits, requests = resources.get("limits"), resources.get("requests")
    return message(number, quantity_map(1, limits), quantity_map(2, requests))


def _toleration(toleration: Json) -> bytes:
    keys = enumerate(("key", "operator", "value", "effect"), start=1)
    fields = (text(number, toleration.get(key, "")) for number, key in keys)
    return message(22, *fields, integer(5, toleration.get("tolerationSeconds")))


def _node_affinity(affinity: Json) -> bytes:
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    terms = [_term(1, each) for each in required.get("nodeSelectorTerms") or ()]
    preferences = (
        message(2, integer(1, each.get("weight")), _term(2, each.get("preference") or {}))
        for each in affinity.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
    )
    return message(1, message(1, *terms) if terms else b"", *preferences)


def _term(number: int, term: Json) -> bytes:
    return message(
        number,
        *(_requirement(1, each) for each in term.get("matchExpressions") or ()),
        *(_requirement(2, each) for each in term.get("matchFields") or ()),
    )


def _requirement(number: int, requirement: Json) -> bytes:
    key, operator = requirement.get("key", ""), requirement.get("operator", "")
    return message(number, text(1, key), text(2, operator), texts(3, requirement.get("values")))
