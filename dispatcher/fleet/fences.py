"""Which workers are outside each namespace's fence, as the manager's caches show it."""

from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple

from dispatcher.fleet.access import Source
from dispatcher.fleet.identity import Identity
from dispatcher.kube.errors import KubeError
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import annotations_of, is_terminating, labels_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kueue import names
from dispatcher.kueue.fence import Fence


class FencedOut(KubeError):
    """A request was not sent, since the worker is not known to be inside the fence."""


class _Entry(NamedTuple):
    """What matters here of a MultiKueueCluster."""

    labels: Mapping[str, str]
    identifiers: frozenset[Hashable]
    """Two that have one in common lead to the same cluster."""


class Fences:
    """Make it before the caches are filled."""

    def __init__(self, namespaces: Informer, clusters: Informer) -> None:
        self.changed: Signal[[str]] = Signal()
        """That namespace's fence has changed, or which workers are inside it."""
        self.became_known: Signal[[]] = Signal()
        """`why_unknown` may have ceased to hold, for any namespace."""
        self.by_namespace: dict[str, Fence] = {}
        self._namespaces = namespaces
        self._clusters = clusters
        self._entries: dict[str, _Entry] = {}
        self._identities: dict[str, Identity] = {}
        self._verdicts: dict[Fence, dict[str, str | None]] = {}
        namespaces.cache.changed.connect(self._on_namespace)
        clusters.cache.changed.connect(self._on_cluster)
        for informer in namespaces, clusters:
            informer.health_changed.connect(self._on_health)

    def why_unknown(self, namespace: str) -> str | None:
        """Why the caches cannot be relied on. A fence may have been set since a watch broke."""
        is_fenced = namespace in self.by_namespace
        for informer in (self._namespaces, self._clusters) if is_fenced else (self._namespaces,):
            if informer.error:
                return f"cannot watch {informer.resource} on the manager: {informer.error}"
        if ObjectKey("", namespace) not in self._namespaces.cache:
            return f"Namespace {namespace} has not been seen on the manager"
        return None

    def outside(self, namespace: str, clusters: Collection[str]) -> dict[str, str]:
        """Those of the clusters that were last seen to be outside the fence, and why."""
        if not (fence := self.by_namespace.get(namespace)):
            return {}
        if (verdicts := self._verdicts.get(fence)) is None:
            verdicts = self._verdicts[fence] = self._judge(fence)
        missing = fence.why_outside(None)
        return {name: why for name in clusters if (why := verdicts.get(name, missing))}

    def closed(self, namespace: str, clusters: Collection[str]) -> dict[str, str]:
        """Those to which nothing of the namespace may be sent now, and why."""
        if unknown := self.why_unknown(namespace):
            return dict.fromkeys(clusters, f"the namespace's fence is not known: {unknown}")
        return self.outside(namespace, clusters)

    def require_open(self, namespace: str, cluster: str) -> None:
        """Call it just before a request, since what was decided may have waited in a queue."""
        if why := self.closed(namespace, (cluster,)).get(cluster):
            raise FencedOut(f'nothing of namespace {namespace} is sent to "{cluster}": {why}')

    def problem(self, namespace: str, clusters: Collection[str]) -> str | None:
        """What must be corrected before a job can go to any of a queue's clusters."""
        if not (fence := self.by_namespace.get(namespace)):
            return None
        outside = self.outside(namespace, clusters)
        if fence.problem or not clusters or len(outside) < len(clusters):
            return fence.why_invalid(namespace)
        return fence.why_empty(namespace, outside)

    def note_identity(self, cluster: str, identity: Identity) -> None:
        """A worker may be used before its MultiKueueCluster says which cluster it is."""
        self._identities[cluster] = identity
        self._update(cluster, self._clusters.cache.get(ObjectKey("", cluster)))

    def _judge(self, fence: Fence) -> dict[str, str | None]:
        """A cluster that is outside under one name is outside under all."""
        verdicts = {name: fence.why_outside(each.labels) for name, each in self._entries.items()}
        outside = {
            identifier: name
            for name, each in self._entries.items()
            for identifier in (each.identifiers if verdicts[name] else ())
        }
        for name, each in self._entries.items():
            aliases = sorted(outside[i] for i in each.identifiers if i in outside)
            if aliases and not verdicts[name]:
                verdicts[name] = fence.outside(f"it is the same cluster as {aliases[0]}")
        return verdicts

    def _on_namespace(self, old: Json | None, new: Json | None) -> None:
        name = ObjectKey.of(new or old or {}).name
        before, fence = self.by_namespace.pop(name, None), Fence.on(new) if new else None
        if fence:
            self.by_namespace[name] = fence
        if fence != before:
            if before and before not in self.by_namespace.values():
                self._verdicts.pop(before, None)
            self.changed.emit(name)
        if not old:
            self.became_known.emit()

    def _on_cluster(self, old: Json | None, new: Json | None) -> None:
        self._update(ObjectKey.of(new or old or {}).name, new)

    def _update(self, name: str, cluster: Json | None) -> None:
        before = self._entries.get(name)
        if cluster:
            self._entries[name] = _entry_of(cluster, self._identities.get(name))
        else:
            self._entries.pop(name, None)
            self._identities.pop(name, None)
        if self._entries.get(name) == before:
            return
        earlier, self._verdicts = (
            self._verdicts,
            {each: self._judge(each) for each in self._verdicts},
        )
        changed = {fence for fence in earlier if earlier[fence] != self._verdicts[fence]}
        for namespace in [n for n, fence in self.by_namespace.items() if fence in changed]:
            self.changed.emit(namespace)

    def _on_health(self) -> None:
        if not self._namespaces.error:
            self.became_known.emit()


def _entry_of(cluster: Json, identity: Identity | None) -> _Entry:
    if is_terminating(cluster):  # as after a renaming, when only the new name counts
        return _Entry(labels_of(cluster), frozenset())
    if identity is None:
        annotations = annotations_of(cluster)
        identity = Identity(annotations.get(names.WORKER_UID, ""))
        with suppress(ValueError):
            identity = Identity.parse(annotations.get(names.WORKER_IDENTITY, ""))
    uids = filter(None, (identity.cluster, *(identity.objects or ())))
    sources = [source] if (source := Source.of(cluster)).location else []
    return _Entry(labels_of(cluster), frozenset((*sources, *uids)))
