"""Which ConfigMaps, Secrets and accounts a job names, which are sent, and how they look there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import structlog

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import annotations_of, labels_of, picked, uid_of, version_of
from dispatcher.kube.needs import (
    CLUSTERS_OWN_CAS,
    DEFAULT_ACCOUNT,
    IN_CONTAINER,
    IN_VOLUME,
    NAME,
    found_at,
)
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    SECRETS,
    SERVICE_ACCOUNTS,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import names
from dispatcher.kueue.keys import is_yes, why_unreadable
from dispatcher.kueue.names import SENT_BY, SOURCE_VERSION
from dispatcher.kueue.sender import Sender
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.logs import traceback
from dispatcher.telemetry.text import listed

log = structlog.get_logger()

MAX_DEPENDENCIES = 100  # for one job: each costs requests, which all jobs queue for

_MAX_LISTED = 5
_SETTINGS = {CONFIG_MAPS: "dependencies.configMaps", SECRETS: "dependencies.secrets"}
_SERVICE_ACCOUNT_NAME = "kubernetes.io/service-account.name"
_SERVICE_ACCOUNT_TOKEN = "kubernetes.io/service-account-token"
_DATA = ("data", "binaryData", "type")
_CONTENT = (*_DATA, "immutable", "automountServiceAccountToken", "imagePullSecrets")
_CONTAINERS = ("initContainers", "containers", "ephemeralContainers")
_PATHS = sorted(
    [
        *((kind, ("volumes", *path)) for kind, path in IN_VOLUME),
        *((kind, (each, *path)) for kind, path in IN_CONTAINER for each in _CONTAINERS),
        (SECRETS, ("imagePullSecrets", "name")),
    ],
    key=lambda each: each[0].kind,
)


class Dependency(NamedTuple):
    kind: Resource
    key: ObjectKey

    def __str__(self) -> str:
        return f"{self.kind.kind} {self.key}"


def references(pod_specs: Iterable[Json], namespace: str) -> list[Dependency]:
    """Each once, whether or not it is optional. Malformed references are skipped."""
    found = (
        Dependency(kind, ObjectKey(namespace, name))
        for spec in pod_specs
        for kind, path in _PATHS
        if isinstance(spec, dict) and path[0] in spec
        for name in found_at(spec, path)
        if isinstance(name, str) and NAME.fullmatch(name)
    )
    return list(dict.fromkeys(found))


class DependencyRules:
    def __init__(
        self, configuration: Configuration, namespaces: Mapping[ObjectKey, Json] | None = None
    ) -> None:
        """`namespaces` are the manager's."""
        settings = configuration.dependencies
        modes = {
            CONFIG_MAPS: settings.config_maps,
            SECRETS: settings.secrets,
            SERVICE_ACCOUNTS: settings.service_accounts,
        }
        self._modes = {
            kind: mode
            for kind, mode in modes.items()
            if mode != "Never" and configuration.mode == "Mirror"
        }
        self._origin = configuration.effective_origin
        self._own_namespace = configuration.namespace
        self._is_system = configuration.is_system_namespace
        self._namespaces = {} if namespaces is None else namespaces

    @property
    def kinds(self) -> list[Resource]:
        """The kinds that may be sent."""
        return list(self._modes)

    @property
    def selector(self) -> str:
        """A label selector for what this dispatcher has sent."""
        return f"{SENT_BY}={self._origin}"

    def named_by(self, pod_specs: Iterable[Json], namespace: str) -> list[Dependency]:
        """What the Pods use, of the kinds that may be sent."""
        if namespace == self._own_namespace:  # it holds the workers' credentials
            return []
        specs = list(pod_specs)
        named = [each for each in _named(specs, namespace) if each.kind in self._modes]
        if SERVICE_ACCOUNTS in self._modes and not self._is_system(namespace):
            named += _accounts(specs, namespace)
        return named

    def named_by_job(self, adapter: JobAdapter, job: Json) -> list[Dependency]:
        """What a job or a copy uses, in its Pods or not, of the kinds that may be sent."""
        specs = _specs_of(adapter, job)
        if SERVICE_ACCOUNTS in self._modes:  # a kind such as Spark's names one in no pod spec
            needed = sorted(needs_of(adapter, job))
            specs += [{"serviceAccountName": n} for k, n in needed if k == SERVICE_ACCOUNTS.kind]
        return self.named_by(specs, ObjectKey.of(job).namespace)

    def wanted_by(self, adapter: JobAdapter, job: Json) -> list[Dependency]:
        """What is to be sent for that job: nothing, if it is over the limit."""
        asked_for = self._asked_for(adapter, job)
        return asked_for if len(asked_for) <= MAX_DEPENDENCIES else []

    def refusal(self, adapter: JobAdapter, job: Json) -> str | None:
        """Why no worker can get what the job asks for."""
        count = len(self._asked_for(adapter, job))
        if count <= MAX_DEPENDENCIES:
            return None
        return (
            f"The job names {count} ConfigMaps and Secrets to send, and the limit is "
            f"{MAX_DEPENDENCIES}. Merge them into fewer objects"
        )

    def warnings(self, adapter: JobAdapter, job: Json) -> Iterator[str]:
        """What the job asks for and does not get, as far as the job alone tells."""
        for key in names.PROPAGATE, names.USE_EXISTING:
            if problem := why_unreadable(annotations_of(job), key):
                yield problem
        if refusal := self.refusal(adapter, job):
            yield refusal
        namespace = ObjectKey.of(job).namespace
        named = _named(_specs_of(adapter, job), namespace) if opts_in(job) else []
        if named and namespace == self._own_namespace:
            yield not_sent(named, "nothing is sent from the dispatcher's own namespace")
            return
        for kind, setting in _SETTINGS.items():
            withheld = [each for each in named if each.kind == kind and kind not in self._modes]
            if withheld:
                yield not_sent(withheld, f"the dispatcher's setting {setting} is Never")

    def has_our_origin(self, obj: Json) -> bool:
        """This alone does not make it ours: another manager may have the same origin."""
        return labels_of(obj).get(SENT_BY) == self._origin

    def to_send(
        self, source: Json, cluster: str, manager_uid: str | None, replacing: Json | None = None
    ) -> Json:
        """Only the content: an annotation may repeat it, and a label may instruct a controller."""
        namespace, name = ObjectKey.of(source)
        kept = replacing or {"metadata": {"namespace": namespace, "name": name}}
        sender = Sender(self._origin, manager_uid)
        marks = sender.annotations(cluster) | {SOURCE_VERSION: _version(source)}
        metadata = {
            **kept["metadata"],
            "labels": labels_of(kept) | sender.labels,
            "annotations": annotations_of(kept) | marks,
        }
        kind = {"apiVersion": source["apiVersion"], "kind": source["kind"]}
        workers_tokens = picked(kept, "secrets")  # of an account
        return {**kind, "metadata": metadata, **workers_tokens, **_content(source)}

    def _asked_for(self, adapter: JobAdapter, job: Json) -> list[Dependency]:
        kinds = [kind for kind in self._modes if self._is_sent_for(job, kind)]
        named = self.named_by_job(adapter, job) if kinds else ()
        return [each for each in named if each.kind in kinds]

    def _is_sent_for(self, job: Json, kind: Resource) -> bool:
        """An account's name may have rights on a worker, so its Namespace opts in, not a job."""
        if self._modes[kind] == "Always":
            return True
        if kind != SERVICE_ACCOUNTS:
            return opts_in(job)
        namespace = self._namespaces.get(ObjectKey("", ObjectKey.of(job).namespace))
        return namespace is not None and opts_in(namespace)


def needs_of(adapter: JobAdapter, job: Json) -> set[tuple[str, str]]:
    """Empty if the adapter fails, so that a fault there does not keep the job from running."""
    try:
        return {(kind, name) for kind, name in adapter.needs(job) if NAME.fullmatch(name)}
    except Exception:
        log.debug("Cannot tell what a job needs", job=str(ObjectKey.of(job)), **traceback())
        return set()


def opts_in(obj: Json) -> bool:
    """Of a job or a Namespace."""
    return is_yes(annotations_of(obj), names.PROPAGATE)


def uses_existing(job: Json) -> bool:
    """Whether the job takes a worker's own object, whatever data it has."""
    return is_yes(annotations_of(job), names.USE_EXISTING)


def not_sent(dependencies: Sequence[Dependency], why: str) -> str:
    which = listed(dependencies, _MAX_LISTED)
    return f"Not sent, because {why}: {which}. The worker must have its own"


def may_be_sent(source: Json) -> bool:
    is_derived = _SERVICE_ACCOUNT_NAME in annotations_of(source)  # such as a pull Secret
    return source.get("type") != _SERVICE_ACCOUNT_TOKEN and not is_derived


def is_current(sent: Json, source: Json) -> bool:
    """Needs only the metadata of each."""
    return annotations_of(sent).get(SOURCE_VERSION) == _version(source)


def was_made_from(sent: Json, source: Json) -> bool:
    """Whether it came from any version of `source`. Needs only the metadata of each."""
    return annotations_of(sent).get(SOURCE_VERSION, "").partition("/")[0] == uid_of(source)


def has_data(dependency: Dependency) -> bool:
    """An account has none, so a worker's own always serves."""
    return dependency.kind != SERVICE_ACCOUNTS


def has_same_data(one: Json, other: Json) -> bool:
    """Whether a pod could not tell them apart."""
    return all((one.get(field) or None) == (other.get(field) or None) for field in _DATA)


def can_become(sent: Json, source: Json) -> bool:
    """Whether a server would accept the update. If not, it must be created again."""
    if sent.get("immutable"):
        return _content(sent) == _content(source)
    return sent.get("type") == source.get("type")


def _specs_of(adapter: JobAdapter, job: Json) -> list[Json]:
    """Its Pods' specs, and one that names its other dependencies, so that all pass one check."""
    others = adapter.dependencies(job)
    volumes = [{"configMap": each} for each in others if each["kind"] == CONFIG_MAPS.kind]
    secrets = [each for each in others if each["kind"] == SECRETS.kind]
    return [*adapter.pod_specs(job), {"volumes": volumes, "imagePullSecrets": secrets}]


def _named(pod_specs: Iterable[Json], namespace: str) -> list[Dependency]:
    found = references(pod_specs, namespace)
    return [d for d in found if not (d.kind == CONFIG_MAPS and d.key.name in CLUSTERS_OWN_CAS)]


def _accounts(pod_specs: Iterable[Json], namespace: str) -> list[Dependency]:
    """`serviceAccount` is the field's older name."""
    specs = (spec for spec in pod_specs if isinstance(spec, dict))
    found = (spec.get("serviceAccountName") or spec.get("serviceAccount") for spec in specs)
    valid = dict.fromkeys(n for n in found if isinstance(n, str) and NAME.fullmatch(n))
    keys = (ObjectKey(namespace, name) for name in valid if name != DEFAULT_ACCOUNT)
    return [Dependency(SERVICE_ACCOUNTS, key) for key in keys]


def _content(obj: Json) -> Json:
    return {field: obj[field] for field in _CONTENT if field in obj}


def _version(source: Json) -> str:
    """Never a hash of the content, against which a Secret could be guessed."""
    return f"{uid_of(source)}/{version_of(source)}"
