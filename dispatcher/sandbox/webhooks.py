"""Registers admission webhooks by URL, under the paths that Kueue uses."""

from base64 import b64encode
from collections.abc import Sequence

from dispatcher.kube.resources import (
    DEPLOYMENTS,
    MUTATING_WEBHOOKS,
    PODS,
    STATEFUL_SETS,
    VALIDATING_WEBHOOKS,
    Json,
    Resource,
)
from dispatcher.kueue.api import QUEUE_NAME, WORKLOADS
from dispatcher.sandbox import resources
from dispatcher.sandbox.manifests import SUSPENDING_PARENT
from dispatcher.sandbox.resources import new

_MUTATED_ON_UPDATE = (DEPLOYMENTS, STATEFUL_SETS, resources.LEADER_WORKER_SETS)

# Most Pods belong to Jobs, and the webhook would change nothing in those.
_IS_QUEUED = {
    "name": "queued",
    "expression": (
        f"object.metadata.?labels[?'{QUEUE_NAME}'].hasValue()"
        f" || object.metadata.?annotations[?'{SUSPENDING_PARENT}'].hasValue()"
    ),
}


def path_of(action: str, resource: Resource) -> str:
    """Such as /mutate-batch-v1-job."""
    group = resource.group.replace(".", "-")
    return f"/{action}-{group}-{resource.version}-{resource.kind.lower()}"


def registrations(
    server: str, ca: bytes, *, mutated: Sequence[Resource], validated: Sequence[Resource]
) -> list[Json]:
    def webhook(action: str, resource: Resource) -> Json:
        sees_updates = action == "validate" or resource in _MUTATED_ON_UPDATE
        guards_status = action == "validate" and resource == WORKLOADS
        subresources = [f"{resource.plural}/status"] if guards_status else []
        rule = {
            "apiGroups": [resource.group],
            "apiVersions": [resource.version],
            "resources": [resource.plural, *subresources],
            "operations": ["CREATE", "UPDATE"] if sees_updates else ["CREATE"],
        }
        return {
            "name": f"{action}-{resource.plural}.kueue.x-k8s.io",
            "clientConfig": {
                "url": server + path_of(action, resource),
                "caBundle": b64encode(ca).decode(),
            },
            "rules": [rule],
            "matchConditions": [_IS_QUEUED] if resource == PODS else [],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    mutating = [webhook("mutate", each) for each in mutated]
    validating = [webhook("validate", each) for each in validated]
    # Named as in a real install, because webhooks are called in the order of these names.
    return [
        new(MUTATING_WEBHOOKS, "kueue-mutating-webhook-configuration", webhooks=mutating),
        new(VALIDATING_WEBHOOKS, "kueue-validating-webhook-configuration", webhooks=validating),
    ]
