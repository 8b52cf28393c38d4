"""Registers the demo's dispatcher as a webhook: the chart's main rules, but by URL."""

from base64 import b64encode

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.permissions import KindInfo
from dispatcher.kube.resources import MUTATING_WEBHOOKS, PODS, Json, Resource
from dispatcher.kueue import api, names
from dispatcher.sandbox.resources import new

_IS_QUEUED = f"object.metadata.?labels[?'{api.QUEUE_NAME}'].hasValue()"
_IS_GATED = (
    f"object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{names.REMOTE_GATE}')"
)


def registration(address: str, ca: bytes) -> Json:
    def webhook(name: str, condition: str, rules: list[Json]) -> Json:
        return {
            "name": f"{name}.{names.PREFIX}",
            "clientConfig": {
                "url": f"https://{address}/mutate",
                "caBundle": b64encode(ca).decode(),
            },
            "matchConditions": [{"name": name, "expression": condition}],
            "rules": rules,
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    kinds = [KindInfo.of(each) for each in build_registry(Options()) if each.resource.plural]
    webhooks = [
        webhook("jobs", _IS_QUEUED, [_rule(k.resource, k.webhook_operations) for k in kinds]),
        webhook("workloads", "has(object.spec.queueName)", [_rule(api.WORKLOADS, ["CREATE"])]),
        webhook("gated-pods", _IS_GATED, [_rule(PODS, ["CREATE"])]),
    ]
    # Webhooks are called in the order of these names, and ours must follow Kueue's.
    return new(MUTATING_WEBHOOKS, "zz-multicluster-dispatcher", webhooks=webhooks)


def _rule(resource: Resource, operations: list[str]) -> Json:
    return {
        "apiGroups": [resource.group],
        "apiVersions": [resource.version],
        "resources": [resource.plural],
        "operations": operations,
    }
