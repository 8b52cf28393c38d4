"""What every cluster serves: Kubernetes' own kinds and Kueue's, and no operator's."""

import orjson

from dispatcher.app.preflight import ACCESS_REVIEWS
from dispatcher.kube import resources
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import api

_KINDS = (
    ACCESS_REVIEWS,
    *(each for each in (*vars(resources).values(), *vars(api).values()) if type(each) is Resource),
)
# Nothing here is asked for. They make the list of groups, which is polled, as long as a real one.
_OTHER_GROUPS = (
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "authentication.k8s.io",
    "autoscaling",
    "certificates.k8s.io",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
)


def _group(name: str, version: str) -> Json:
    only = {"groupVersion": f"{name}/{version}", "version": version}
    return {"name": name, "versions": [only], "preferredVersion": only}


def _documents() -> dict[str, bytes]:
    versions = dict.fromkeys(_OTHER_GROUPS, "v1") | {k.group: k.version for k in _KINDS if k.group}
    documents: dict[str, Json] = {"/apis": {"groups": [_group(*each) for each in versions.items()]}}
    documents["/version"] = {"major": "1", "minor": "34", "gitVersion": "v1.34.0"}
    for kind in _KINDS:
        document = documents.setdefault(kind.root, {"resources": []})
        names = kind.plural, f"{kind.plural}/status"
        document["resources"] += [{"name": name, "kind": kind.kind} for name in names]
    return {path: orjson.dumps(document) for path, document in documents.items()}


SERVED = {(kind.root, kind.plural): kind for kind in _KINDS}
DOCUMENTS = _documents()
