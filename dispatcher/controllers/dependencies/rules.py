"""What may travel, and what it looks like on a worker."""

from collections.abc import Iterable

from dispatcher.controllers.dependencies.references import Dependency, references
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import annotations_of, labels_of, uid_of, version_of
from dispatcher.kube.resources import CONFIG_MAPS, SECRETS, Json, Key, Resource
from dispatcher.kueue import names
from dispatcher.settings.configuration import Configuration

# Not the origin label of mirrors and copies: operators pass that on to objects of their own.
SENT_BY = f"{names.PREFIX}/sent-by"
SOURCE_VERSION = f"{names.PREFIX}/source-version"

_CLUSTERS_OWN_CA = "kube-root-ca.crt"
_SERVICE_ACCOUNT_NAME = "kubernetes.io/service-account.name"
_SERVICE_ACCOUNT_TOKEN = "kubernetes.io/service-account-token"
_CONTENT = ("data", "binaryData", "type", "immutable")


class Rules:
    def __init__(self, configuration: Configuration) -> None:
        settings = configuration.dependencies
        modes = {CONFIG_MAPS: settings.config_maps, SECRETS: settings.secrets}
        self._modes = {
            kind: mode
            for kind, mode in modes.items()
            if mode != "Never" and configuration.mode == "Mirror"
        }
        self._origin = configuration.effective_origin
        self._own_namespace = configuration.namespace

    @property
    def kinds(self) -> list[Resource]:
        """Those that travel with some job."""
        return list(self._modes)

    @property
    def required_kinds(self) -> list[Resource]:
        """Those that the operator asked for. The default must work with roles that lack them."""
        return [kind for kind, mode in self._modes.items() if kind == SECRETS or mode == "Always"]

    @property
    def selector(self) -> str:
        """Finds what we have sent."""
        return f"{SENT_BY}={self._origin}"

    def named_by(self, pod_specs: Iterable[Json], namespace: str) -> list[Dependency]:
        """What the pods use, of all that could have been sent."""
        if namespace == self._own_namespace:  # it holds the workers' credentials
            return []
        return [
            each
            for each in references(pod_specs, namespace)
            if each.kind in self._modes
            and (each.kind, each.key.name) != (CONFIG_MAPS, _CLUSTERS_OWN_CA)
        ]

    def wanted_by(self, adapter: JobAdapter, job: Json) -> list[Dependency]:
        """What is to be sent for that job."""
        kinds = [kind for kind, mode in self._modes.items() if opts_in(job) or mode == "Always"]
        named = self.named_by(adapter.pod_specs(job), Key.of(job).namespace) if kinds else ()
        return [each for each in named if each.kind in kinds]

    def is_ours(self, obj: Json) -> bool:
        return labels_of(obj).get(SENT_BY) == self._origin

    def replica_of(self, source: Json, cluster: str, replacing: Json | None = None) -> Json:
        """The content alone: an annotation may repeat it, and a label may instruct a controller."""
        namespace, name = Key.of(source)
        kept = replacing or {"metadata": {"namespace": namespace, "name": name}}
        marks = {names.CLUSTER: cluster, SOURCE_VERSION: _version(source)}
        metadata = {
            **kept["metadata"],
            "labels": labels_of(kept) | {SENT_BY: self._origin},
            "annotations": annotations_of(kept) | marks,
        }
        kind = {"apiVersion": source["apiVersion"], "kind": source["kind"]}
        return {**kind, "metadata": metadata, **_content(source)}


def opts_in(job: Json) -> bool:
    return annotations_of(job).get(names.PROPAGATE) == "true"


def may_travel(source: Json) -> bool:
    is_derived = _SERVICE_ACCOUNT_NAME in annotations_of(source)  # such as a pull Secret
    return source.get("type") != _SERVICE_ACCOUNT_TOKEN and not is_derived


def is_current(replica: Json, source: Json) -> bool:
    """Needs only the metadata of each."""
    return annotations_of(replica).get(SOURCE_VERSION) == _version(source)


def can_become(replica: Json, source: Json) -> bool:
    """Whether a server would accept the update. If not, the replica must be made anew."""
    if replica.get("immutable"):
        return _content(replica) == _content(source)
    return replica.get("type") == source.get("type")


def _content(obj: Json) -> Json:
    return {field: obj[field] for field in _CONTENT if field in obj}


def _version(source: Json) -> str:
    """Never a hash of the content, against which a Secret could be guessed."""
    return f"{uid_of(source)}/{version_of(source)}"
