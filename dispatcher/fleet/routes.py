"""Where the jobs behind each of our AdmissionChecks may go."""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.meta import annotations_of, is_terminating, labels_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kube.signal import Signal
from dispatcher.kueue import api, keys, messages, names
from dispatcher.kueue.checks import QueueChecks, config_of, why_no_config
from dispatcher.kueue.keys import AnnotatedKind, problem_of
from dispatcher.kueue.queues import LocalQueue
from dispatcher.settings.configuration import Configuration


@dataclass(frozen=True, slots=True)
class Route:
    clusters: tuple[str, ...] = ()
    """In the config's order, and then those that its selector adds, by name."""
    profile: str | None = None
    problem: str | None = None
    namespace_selectors: dict[str, str] = field(default_factory=dict)
    """By cluster, for those that have one."""
    automates_quota: bool = False
    out_of_service: tuple[str, ...] = ()
    """The config's other clusters, which are dead or being deleted."""


class QueueKind(Enum):
    NONE = auto()
    """No queue is named."""
    MISSING = auto()
    LOCAL = auto()
    """Its jobs run on the manager."""
    ANOTHERS = auto()
    """Another dispatcher's, or MultiKueue's."""
    OURS = auto()


@dataclass(frozen=True, slots=True)
class QueueTarget:
    """Where a LocalQueue leads."""

    kind: QueueKind
    cluster_queue: Json | None = None
    problem: str | None = None
    """Why nobody would dispatch a job from there."""


class Routes:
    def __init__(self, manager: ManagerCluster, configuration: Configuration) -> None:
        self.changed: Signal[[]] = Signal()
        """A check, a config or a cluster was edited, whether or not a route differs for it."""
        self.route_changed: Signal[[str]] = Signal()
        """The route of that check differs from what `of` last returned."""
        self.namespace_changed: Signal[[str]] = Signal()
        """The jobs of that namespace may go to other clusters than before."""
        self._manager = manager
        self.controller_name = configuration.controller_name
        self._namespaces = Selector.from_json(configuration.namespace_selector.as_json())
        self._routes: dict[str, Route | None] = {}
        for informer in (manager.checks, manager.configs, manager.clusters):
            informer.cache.changed.connect(self._on_change)
        manager.namespaces.cache.changed.connect(self._on_namespace)
        manager.fences.changed.connect(self.namespace_changed.emit)

    def is_ours(self, check: Json | None) -> bool:
        return check is not None and check["spec"]["controllerName"] == self.controller_name

    def of(self, check_name: str) -> Route | None:
        """None if the check is not ours."""
        if check_name not in self._routes:
            check = self._manager.checks.cache.get(ObjectKey("", check_name))
            if not check:
                return None
            self._routes[check_name] = self._resolve(check) if self.is_ours(check) else None
        return self._routes[check_name]

    def checks_of(self, cluster_queue: Json) -> QueueChecks:
        checks = self._manager.checks.cache
        return QueueChecks.of(
            cluster_queue, lambda name: checks.get(ObjectKey("", name)), self.controller_name
        )

    def of_queue(self, cluster_queue: Json) -> Route | None:
        """None if none of its checks is ours, or if another dispatcher has one there too."""
        checks = self.checks_of(cluster_queue)
        return self.of(checks.ours[0]) if checks.ours and not checks.others else None

    def target_of(self, namespace: str, local_queue: str) -> QueueTarget:
        """From the caches of queues, which run if any kind has a `PodSetsAdapter`."""
        manager = self._manager
        if not local_queue:
            return QueueTarget(QueueKind.NONE)
        if not (found := manager.local_queues.cache.get(ObjectKey(namespace, local_queue))):
            return QueueTarget(QueueKind.MISSING, None, f"LocalQueue {local_queue} does not exist")
        name = LocalQueue.from_json(found).cluster_queue
        if not (queue := manager.cluster_queues.cache.get(ObjectKey("", name))):
            return QueueTarget(QueueKind.MISSING, None, f"ClusterQueue {name} does not exist")
        checks = self.checks_of(queue)
        if checks.ours or checks.others:
            return QueueTarget(QueueKind.OURS if checks.ours else QueueKind.ANOTHERS, queue)
        if checks.missing:
            problem = f"AdmissionCheck {checks.missing[0]} does not exist"
            return QueueTarget(QueueKind.MISSING, queue, problem)
        problem = f"ClusterQueue {name} is not dispatched, and the manager will not run this job"
        return QueueTarget(QueueKind.LOCAL, queue, problem)

    async def of_job(self, job: Json) -> Route | None:
        """None if its queue is not ours, or may not be read. This asks the server."""
        find = self._manager.client.find
        key = ObjectKey.of(job)._replace(name=labels_of(job).get(api.QUEUE_NAME, ""))
        with suppress(Forbidden):
            local_queue = await find(api.LOCAL_QUEUES, key) if key.name else None
            name = LocalQueue.from_json(local_queue or {}).cluster_queue
            queue = await find(api.CLUSTER_QUEUES, ObjectKey("", name)) if name else None
            return self.of_queue(queue) if queue else None
        return None

    def namespace_refusal(self, namespace: str) -> str | None:
        labels = self._labels_of(namespace)
        if labels is None or self._namespaces.matches(labels):
            return None
        return (
            f"Namespace {namespace} does not match the dispatcher's namespaceSelector. "
            "Ask for it to be labelled, or submit the job to a queue that is not dispatched"
        )

    def closed_to(self, namespace: str, route: Route) -> dict[str, str]:
        """The clusters that a namespace may not use, and why. What cannot be checked is closed."""
        fenced = self._manager.fences.closed(namespace, route.clusters)
        return self._refused_by_selectors(namespace, route) | fenced

    def last_seen_closed_to(self, namespace: str, route: Route) -> dict[str, str]:
        """As `closed_to`, but it trusts the caches while a watch is broken. Not for sending."""
        outside = self._manager.fences.outside(namespace, route.clusters)
        return self._refused_by_selectors(namespace, route) | outside

    def _refused_by_selectors(self, namespace: str, route: Route) -> dict[str, str]:
        labels = (self._labels_of(namespace) or {}) if route.namespace_selectors else {}
        selectors = route.namespace_selectors.items()
        refusals = {cluster: _why_closed(selector, labels) for cluster, selector in selectors}
        return {cluster: refusal for cluster, refusal in refusals.items() if refusal}

    def _labels_of(self, namespace: str) -> dict[str, str] | None:
        found = self._manager.namespaces.cache.get(ObjectKey("", namespace))
        return labels_of(found) if found else None

    def _resolve(self, check: Json) -> Route:
        kind = api.MULTIKUEUE_CONFIGS.kind
        if problem := problem_of(AnnotatedKind.CHECK, check["metadata"]):
            return Route(problem=problem)
        if (name := config_of(check)) is None:
            return Route(problem=why_no_config(check))
        config = self._manager.configs.cache.get(ObjectKey("", name))
        if not config:
            return Route(problem=messages.not_found(api.MULTIKUEUE_CONFIGS, name))
        if problem := problem_of(AnnotatedKind.CONFIG, config["metadata"]):
            return Route(problem=f"{kind} {name}: {problem}")
        try:
            named = self._clusters_of(config)
        except BadSelector as error:
            return Route(problem=f"{kind} {name}: {names.CLUSTER_SELECTOR}: {error}")
        clusters = tuple(filter(self._is_in_service, named))
        known = (self._manager.clusters.cache.get(ObjectKey("", cluster)) for cluster in clusters)
        selectors = {
            ObjectKey.of(cluster).name: selector
            for cluster in known
            if cluster and (selector := annotations_of(cluster).get(names.NAMESPACE_SELECTOR))
        }
        return Route(
            clusters,
            profile=annotations_of(check).get(names.PROFILE),
            namespace_selectors=selectors,
            automates_quota=config.get("spec", {}).get("quotaManagement") == "Automated",
            out_of_service=tuple(name for name in named if name not in clusters),
        )

    def _clusters_of(self, config: Json) -> tuple[str, ...]:
        listed = config.get("spec", {}).get("clusters") or ()
        text = annotations_of(config).get(names.CLUSTER_SELECTOR, "").strip()
        if not text:
            return tuple(listed)
        selector, clusters = Selector.parse(text), self._manager.clusters.cache
        selected = sorted(
            key.name for key in clusters if selector.matches(labels_of(clusters[key]))
        )
        return tuple(dict.fromkeys((*listed, *selected)))

    def _is_in_service(self, name: str) -> bool:
        """One that does not exist yet stays in the route, where it is reported as missing."""
        cluster = self._manager.clusters.cache.get(ObjectKey("", name))
        return not cluster or not (
            is_terminating(cluster) or keys.is_yes(annotations_of(cluster), names.DEAD)
        )

    def _on_change(self, old: Json | None, new: Json | None) -> None:
        if not (old and new) or _intent(old) != _intent(new):
            before, self._routes = self._routes, {}
            for check_name, route in before.items():
                if self.of(check_name) != route:
                    self.route_changed.emit(check_name)
            self.changed.emit()

    def _on_namespace(self, old: Json | None, new: Json | None) -> None:
        if self._verdicts_on(old) != self._verdicts_on(new):
            self.namespace_changed.emit(ObjectKey.of(new or old or {}).name)

    def _verdicts_on(self, namespace: Json | None) -> list[bool | None]:
        """Whether each selector in use admits it. None for a namespace that cannot be read."""
        routes = filter(None, self._routes.values())
        selectors = [each for route in routes for each in route.namespace_selectors.values()]
        labels = labels_of(namespace) if namespace else {}
        verdicts = [not _why_closed(selector, labels) for selector in selectors]
        if self._namespaces.requirements:
            verdicts.append(self._namespaces.matches(labels))
        return [verdict if namespace else None for verdict in verdicts]


def _why_closed(selector: str, namespace_labels: dict[str, str]) -> str | None:
    try:
        is_open = Selector.parse(selector).matches(namespace_labels)
    except BadSelector as error:
        return f"its {names.NAMESPACE_SELECTOR} is malformed: {error}"
    return None if is_open else "not open to this namespace"


def _intent(obj: Json) -> object:
    return obj.get("spec"), labels_of(obj), annotations_of(obj), is_terminating(obj)
