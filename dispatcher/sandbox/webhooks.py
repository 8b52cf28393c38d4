"""Registers admission webhooks by URL, under the paths that Kueue uses."""

from base64 import b64encode
from collections.abc import Sequence

from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, new


def path_of(action: str, resource: Resource) -> str:
    """Such as /mutate-batch-v1-job."""
    group = resource.group.replace(".", "-")
    return f"/{action}-{group}-{resource.version}-{resource.kind.lower()}"


def registrations(
    server: str, ca: bytes, *, mutated: Sequence[Resource], validated: Sequence[Resource]
) -> list[Json]:
    def webhook(action: str, resource: Resource, operations: list[str]) -> Json:
        guards_status = action == "validate" and resource == WORKLOADS
        subresources = [f"{resource.plural}/status"] if guards_status else []
        rule = {
            "apiGroups": [resource.group],
            "apiVersions": [resource.version],
            "resources": [resource.plural, *subresources],
            "operations": operations,
        }
        return {
            "name": f"{action}-{resource.plural}.kueue.x-k8s.io",
            "clientConfig": {
                "url": server + path_of(action, resource),
                "caBundle": b64encode(ca).decode(),
            },
            "rules": [rule],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    mutating = [webhook("mutate", each, ["CREATE"]) for each in mutated]
    validating = [webhook("validate", each, ["CREATE", "UPDATE"]) for each in validated]
    return [
        new(MUTATING_WEBHOOKS, "kueue", webhooks=mutating),
        new(VALIDATING_WEBHOOKS, "kueue", webhooks=validating),
    ]
