"""All that is known of one worker. Its `Cluster` views are cached until something changes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dispatcher.kube.quantity import BadQuantity
from dispatcher.kube.resources import DEVICE_CLASSES, NAMESPACES, Json, ObjectKey, Resource
from dispatcher.kube.taints import Taint, Toleration
from dispatcher.kueue import api
from dispatcher.kueue.namespaces import Namespace, QueueSource
from dispatcher.kueue.queues import ClusterQueue, LocalQueue, QuotaSpec
from dispatcher.placement.cache import cohorts
from dispatcher.placement.cluster import Cluster, taints_and_problem
from dispatcher.placement.job import Job
from dispatcher.placement.quota import Flavor, Queue, ResourceGroup, Room, Usage

_MAX_ANSWERS = 256
_REFUSAL_TTL = 300.0  # we get no event when the worker's Kueue is reconfigured


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterFacts:
    """What we know from a MultiKueueCluster and from the connection to it."""

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    reachable: bool = True
    outage: str = ""
    kinds: frozenset[str] | None = None


class Assumption(NamedTuple):
    """A nomination that the worker's status may not show yet."""

    cluster_queue: str
    """Empty if it is hidden."""
    usage: Usage
    """Empty if the job only joins the backlog."""


@dataclass(slots=True)
class Changes:
    """What has happened to a worker that may matter to jobs that wait."""

    edited: bool = False
    """Which jobs are eligible may have changed."""
    local_queues: set[ObjectKey] = field(default_factory=set)
    """The same, but only for the jobs of these."""
    freed: bool = False
    taken: dict[str, Counter[str]] = field(default_factory=dict)
    """By how much each ClusterQueue's usage of each resource grew."""


class ClusterInfo:
    def __init__(self, name: str, sources: Mapping[ObjectKey, QueueSource] | None = None) -> None:
        """A LocalQueue among the `sources` counts as there, if the worker can be sent it."""
        self.name = name
        self._sources = {} if sources is None else sources
        self.facts = ClusterFacts(reachable=False)
        # By kind, which is absent while it is unknown. An object that cannot be read is `None`.
        self._objects: dict[str, dict[ObjectKey, Any]] = {}
        self._taints: tuple[Taint, ...] = ()
        self._problem = ""
        self._assumed: dict[str, dict[tuple[str, str], int]] = {}
        self._backlog: Counter[str] = Counter()
        # What its Kueue said where the quota suggests NEVER, by LocalQueue and signature.
        self._takes_anyway: dict[tuple[ObjectKey, str], None] = {}
        self._refused_at: dict[tuple[ObjectKey, str], float] = {}
        self._views: dict[ObjectKey, Cluster] = {}
        self._views_by_route: dict[tuple[str, str], Cluster] = {}
        # Each with the usage that it shows, which a new backlog or a kept promise does not change.
        self._queues: dict[str, tuple[Usage, Queue]] = {}

    def set_facts(self, facts: ClusterFacts) -> Changes:
        if facts == self.facts:
            return Changes()
        self.facts = facts
        self._taints, self._problem = taints_and_problem(facts.labels, facts.annotations)
        self._forget_views()
        return Changes(edited=True)

    def set_objects(self, resource: Resource, objects: Iterable[Json] | None) -> Changes:
        """Replace all objects of a kind. `None` makes it unknown."""
        kind = resource.kind
        before = self._objects.pop(kind, None)
        if objects is not None:
            self._objects[kind] = {ObjectKey.of(each): _parse(kind, each) for each in objects}
        if before == self._objects.get(kind):
            return Changes()
        self._forget_views()
        self._queues.clear()
        return Changes(edited=True)

    def set_object(self, resource: Resource, key: ObjectKey, obj: Json | None) -> Changes:
        """Add, update or remove one object. This is ignored while its kind is unknown."""
        known = self._objects.get(resource.kind)
        if known is None:
            return Changes()
        existed, before = key in known, known.pop(key, None)
        if obj is not None:
            known[key] = _parse(resource.kind, obj)
        if existed == (key in known) and before == known.get(key):
            return Changes()
        self._forget_views()
        if resource.kind == api.LOCAL_QUEUES.kind:
            return Changes(local_queues={key})
        if resource.kind == NAMESPACES.kind:
            return Changes(local_queues={k for k in self._sources if k.namespace == key.name})
        is_update = resource.kind == api.CLUSTER_QUEUES.kind and before and known.get(key)
        changes = _compare(key.name, before, known[key]) if is_update else Changes(edited=True)
        if changes.edited:
            self._queues.clear()
        return changes

    def note_source(self, key: ObjectKey) -> Changes:
        """Say that this one of the `sources` has changed."""
        self._views.pop(key, None)
        return Changes(local_queues={key})

    def count(self, assumption: Assumption, sign: int) -> None:
        """Add an assumption to the views, or with a sign of -1 take it out."""
        if assumption.usage:
            assumed = self._assumed.setdefault(assumption.cluster_queue, {})
            for key, amount in assumption.usage.items():
                assumed[key] = assumed.get(key, 0) + sign * amount
        else:
            self._backlog[assumption.cluster_queue] += sign
        self._forget_views()

    def note_answer(self, job: Job, could_fit: bool, now: float) -> None:
        """Remember whether its Kueue could ever admit jobs of this queue and signature."""
        key = job.queue_key, job.signature
        if key not in self._takes_anyway and self.view(key[0]).fit(job).room is not Room.NEVER:
            return
        self._takes_anyway.pop(key, None)
        self._refused_at.pop(key, None)
        if could_fit:
            self._takes_anyway[key] = None
        else:
            self._refused_at[key] = now
        for answers in (self._takes_anyway, self._refused_at):
            if len(answers) > _MAX_ANSWERS:
                del answers[next(iter(answers))]
        self._forget_views()

    def has_refused(self, job: Job, now: float) -> bool:
        """Whether its Kueue has lately confirmed that it could never admit such a job."""
        at = self._refused_at.get((job.queue_key, job.signature))
        return at is not None and now < at + _REFUSAL_TTL

    def has_ever_refused(self, job: Job) -> bool:
        """The same, at any time since it was last edited."""
        return (job.queue_key, job.signature) in self._refused_at

    def forget_refusals(self) -> None:
        self._refused_at.clear()

    def view(self, local_queue: ObjectKey) -> Cluster:
        view = self._views.get(local_queue)
        if view is None:
            # LocalQueues that lead to one ClusterQueue share a view, and what is cached by it.
            route = self._route(local_queue)
            view = self._views_by_route.get(route) or self._build_view(*route)
            self._views[local_queue] = self._views_by_route[route] = view
        return view

    def _forget_views(self) -> None:
        self._views.clear()
        self._views_by_route.clear()

    def _known(self, resource: Resource) -> Mapping[ObjectKey, Any]:
        return self._objects.get(resource.kind, {})

    def _route(self, key: ObjectKey) -> tuple[str, str]:
        """The name of the ClusterQueue behind a LocalQueue, and why it admits nothing."""
        if api.LOCAL_QUEUES.kind not in self._objects:
            return "", ""
        local: LocalQueue | None = self._known(api.LOCAL_QUEUES).get(key)
        queues, source = self._objects.get(api.CLUSTER_QUEUES.kind), self._sources.get(key)
        if local is None:
            if source is None:
                return "", f"no LocalQueue {key}"
            if refusal := source.why_not_sent(self._objects.get(NAMESPACES.kind), queues):
                return "", refusal
            local = LocalQueue(source.cluster_queue, active=True)
        name = local.cluster_queue
        if source and source.replaces(local):
            return name, f"LocalQueue {key} leads to ClusterQueue {name} until its jobs there end"
        if queues is not None and ObjectKey("", name) not in queues:
            return name, f"no ClusterQueue {name}"
        if queues and (queue := queues[ObjectKey("", name)]) and not queue.active:
            return name, f"ClusterQueue {name} is inactive"
        return name, "" if local.active else f"LocalQueue {key} is inactive"

    def _build_view(self, queue_name: str, queue_problem: str) -> Cluster:
        queue: ClusterQueue | None = self._known(api.CLUSTER_QUEUES).get(ObjectKey("", queue_name))
        classes = self._objects.get(DEVICE_CLASSES.kind)
        return Cluster(
            name=self.name,
            labels=self.facts.labels,
            annotations=self.facts.annotations,
            taints=self._taints,
            reachable=self.facts.reachable,
            outage=self.facts.outage,
            problem=self._problem,
            kinds=self.facts.kinds,
            device_classes=None if classes is None else frozenset(key.name for key in classes),
            queue=self._queue(queue_name, queue) if queue else None,
            queue_problem=queue_problem,
            takes_anyway=frozenset(self._takes_anyway),
            # The worker's figure includes our mirrors, but late.
            backlog=max(queue.pending, self._backlog[queue_name]) if queue else self._backlog[""],
        )

    def _queue(self, name: str, queue: ClusterQueue) -> Queue:
        """One in a cohort is always built anew, as it depends on the others' usage too."""
        member = self._member(name, queue)
        if queue.spec.parent or name not in self._queues or self._queues[name][0] != member.used:
            self._queues[name] = member.used, self._build_queue(name, queue, member)
        return self._queues[name][1]

    def _build_queue(self, name: str, queue: ClusterQueue, member: cohorts.Member) -> Queue:
        may_have_more = False
        if queue.spec.parent:
            queues, specs = self._known(api.CLUSTER_QUEUES), self._known(api.COHORTS)
            others = (self._member(k.name, q) for k, q in queues.items() if q and k.name != name)
            cohorts.link([member, *others], {key.name: spec for key, spec in specs.items() if spec})
            readable = all(queues.values()) and all(specs.values())
            may_have_more = api.COHORTS.kind not in self._objects or not readable
        groups = tuple(
            ResourceGroup(resources, tuple(self._flavor(f, resources, member) for f in flavors))
            for resources, flavors in queue.spec.groups
        )
        root = [each.spec.parent for each in member.ancestors() if each.parent][-1:]
        preempts, reclaims = queue.preempts_lower_priority, queue.reclaims
        return Queue(name, groups, may_have_more, preempts, reclaims, *root)

    def _member(self, name: str, queue: ClusterQueue) -> cohorts.Member:
        used = dict(queue.reserved)
        for key, amount in self._assumed.get(name, {}).items():
            used[key] = used.get(key, 0) + amount
        return cohorts.Member(queue.spec, used)

    def _flavor(self, name: str, resources: Iterable[str], member: cohorts.Member) -> Flavor:
        spec: Json = self._known(api.RESOURCE_FLAVORS).get(ObjectKey("", name)) or {}
        return Flavor(
            name=name,
            quotas={resource: member.quota((name, resource)) for resource in resources},
            node_labels=spec.get("nodeLabels") or {},
            taints=tuple(map(Taint.from_json, spec.get("nodeTaints") or ())),
            tolerations=tuple(map(Toleration.from_json, spec.get("tolerations") or ())),
        )


_PARSERS: Mapping[str, Callable[[Json], object]] = {
    api.LOCAL_QUEUES.kind: LocalQueue.from_json,
    api.CLUSTER_QUEUES.kind: ClusterQueue.from_json,
    api.COHORTS.kind: QuotaSpec.from_json,
    api.RESOURCE_FLAVORS.kind: lambda flavor: flavor.get("spec") or {},
    NAMESPACES.kind: Namespace.from_json,
    DEVICE_CLASSES.kind: lambda _: True,
}


def _parse(kind: str, obj: Json) -> object:
    parser = _PARSERS[kind]
    try:
        return parser(obj)
    except (BadQuantity, KeyError):
        return None


def _compare(name: str, before: ClusterQueue, after: ClusterQueue) -> Changes:
    edited = not before.differs_only_in_load(after)
    if before.reserved == after.reserved:
        return Changes(edited=edited)
    taken: Counter[str] = Counter()
    for (_, resource), amount in after.reserved.items():
        taken[resource] += amount
    for (_, resource), amount in before.reserved.items():
        taken[resource] -= amount
    return Changes(
        edited=edited,
        freed=any(after.reserved.get(key, 0) < was for key, was in before.reserved.items()),
        taken={name: +taken},
    )
