"""A small kind with a strict CRD, and an adapter that fits it, for a test to spoil."""

from copy import deepcopy

from dispatcher.jobs.fields import put
from dispatcher.kube.resources import Resource
from dispatcher.sandbox.resources import CRDS, new

TEXT, NUMBER, FLAG = ({"type": each} for each in ("string", "integer", "boolean"))
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
STRINGS = {"type": "object", "additionalProperties": TEXT}
PHASES = ["Pending", "Heating", "Running", "Done", "Failed"]


def fields(*required, **properties):
    schema = {"type": "object", "properties": properties}
    return schema | {"required": list(required)} if required else schema


def many(items):
    return {"type": "array", "items": items}


_SCHEMA = fields(
    "spec",
    spec=fields(
        "ovens",
        suspend=FLAG,
        recipe={**TEXT, "enum": ["rye", "wheat"]},
        ttlSecondsAfterFinished=NUMBER,
        ovens=many(
            fields(
                "name", "template", name=TEXT, loaves={**NUMBER, "default": 4}, template=ANYTHING
            )
        ),
    ),
    status=fields(
        "phase",
        phase={**TEXT, "enum": PHASES},
        baked=NUMBER,
        since={**TEXT, "format": "date-time"},
    ),
)


def kind(group="oven.example"):
    return Resource(group, "v1", "Bake", "bakes")


def schema(**changes):
    """Each key is a field's path, with `__` for a dot. None removes the field."""
    result = deepcopy(_SCHEMA)
    for path, value in changes.items():
        put(result, [step for name in path.split("__") for step in ("properties", name)], value)
    return result


def crd(group="oven.example", *, scope="Namespaced", version=(), **changes):
    served = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    served |= {"schema": {"openAPIV3Schema": schema(**changes)}, **dict(version)}
    names = {"kind": "Bake", "plural": "bakes"}
    spec = {"group": group, "names": names, "scope": scope, "versions": [served]}
    return new(CRDS, f"bakes.{group}", spec=spec)


def oven(name, cpu, **more):
    container = {"name": "bake", "image": "busybox", "resources": {"requests": {"cpu": cpu}}}
    return {"name": name, "template": {"spec": {"containers": [container]}}, **more}


def job(group="oven.example", **spec):
    ovens = [oven("hot", "500m", loaves=3), oven("warm", "1")]
    metadata = {"name": "rye"}
    return {
        "apiVersion": f"{group}/v1",
        "kind": "Bake",
        "metadata": metadata,
        "spec": {"ovens": ovens, **spec},
    }


def entry(group="oven.example", **changes):
    """Of `adapters.custom`. None removes a key."""
    keys = {
        "name": f"Bake.v1.{group}",
        "heldBy": "AbsentOperator",
        "suspend": "spec.suspend",
        "podSets": "job.spec.ovens.map(o, {'name': o.name, 'count': o.loaves, 'template': o.template})",  # noqa: E501
        "activeWhen": {"field": "status.phase", "values": ["Heating", "Running"]},
        "succeededWhen": {"field": "status.phase", "values": ["Done"]},
        "failedWhen": {"field": "status.phase", "values": ["Failed"]},
        "statusWithoutCopy": {"status.phase": "Pending"},
    }
    return {key: value for key, value in (keys | changes).items() if value is not None}
