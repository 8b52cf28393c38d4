"""What Kueue's webhooks do to an object, so that nothing runs unadmitted. Each edits in place."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import DEPLOYMENTS, PODS, STATEFUL_SETS, Json, Resource
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import gates, names, pairing, pods, slices
from dispatcher.sandbox.kueue_standin.job_kinds import JOB_KINDS
from dispatcher.sandbox.kueue_standin.kind import JobKind
from dispatcher.sandbox.kueue_standin.serving_kinds import SERVING_KINDS, ServingKind
from dispatcher.sandbox.manifests import PRIORITY_CLASS, SUSPENDING_PARENT

Mutation: TypeAlias = Callable[[Json], None]


def _suspend(kind: JobKind, job: Json) -> None:
    if api.QUEUE_NAME in labels_of(job) and not kind.is_child(job):
        job |= kind.with_suspension(job, True)
    if slices.is_elastic(job):
        for role in kind.roles(job):
            gates.add(role.template, names.ELASTIC)


def _gate(pod: Json) -> None:
    if SUSPENDING_PARENT not in annotations_of(pod):
        belongs_to_job = any(pairing.controller_of(pod, kind.resource) for kind in JOB_KINDS)
        if belongs_to_job or api.QUEUE_NAME not in labels_of(pod):
            return
        pod |= pairing.with_metadata(pod, labels={names.MANAGED: "true"})
        if names.MANAGED not in (finalizers := pod["metadata"].setdefault("finalizers", [])):
            finalizers.append(names.MANAGED)
    gates.add(pod, names.ADMISSION_GATE, names.TOPOLOGY_GATE)
    pod |= pairing.with_metadata(pod, annotations={names.ROLE: pods.role_of(pod)})


def _mark_deployment(deployment: Json) -> None:
    labels = {names.MANAGED: "true", **_queueing_labels_of(deployment)}
    _mark(deployment, [deployment["spec"]["template"]], labels=labels)


def _mark_serving(kind: ServingKind, parent: Json) -> None:
    templates = [role.template for role in kind.roles(parent)]
    if kind.resource == STATEFUL_SETS:  # its Pods get their labels once they exist
        _mark(parent, templates)
    else:
        _mark(parent, templates, labels=_queueing_labels_of(parent))


def _mark(parent: Json, templates: Iterable[Json], **additions: dict[str, str]) -> None:
    """Tells the Pod webhook to gate what is made from these templates."""
    if api.QUEUE_NAME in labels_of(parent):
        mark = {SUSPENDING_PARENT: parent["kind"].lower()}
        for template in templates:
            template |= pairing.with_metadata(template, annotations=mark, **additions)


def _queueing_labels_of(parent: Json) -> dict[str, str]:
    return {
        k: value for k, value in labels_of(parent).items() if k in (api.QUEUE_NAME, PRIORITY_CLASS)
    }


MUTATIONS: dict[Resource, Mutation] = {
    PODS: _gate,
    DEPLOYMENTS: _mark_deployment,
    **{kind.resource: partial(_suspend, kind) for kind in JOB_KINDS},
    **{kind.resource: partial(_mark_serving, kind) for kind in SERVING_KINDS},
}
