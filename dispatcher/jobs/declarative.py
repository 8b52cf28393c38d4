"""The adapter that an entry of `adapters.custom` describes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dispatcher.cel.expression import EvaluationError, Expression, Refused
from dispatcher.jobs.adapter import BadJob, JobAdapter, Outcome
from dispatcher.jobs.bases import ManagedByAdapter, PodSetsAdapter
from dispatcher.jobs.declared_status import DeclaredStatus
from dispatcher.jobs.edits import digests_on
from dispatcher.jobs.fields import put, value_at, values_at, with_fields_of
from dispatcher.jobs.holds import AbsentOperator, FieldValue, Hold, ManagedBy
from dispatcher.jobs.sizing import AdapterFailure
from dispatcher.kube.meta import cloned, merge_patch
from dispatcher.kube.needs import needs_in
from dispatcher.kube.resources import CONFIG_MAPS, SECRETS, Json, ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.kueue.pod_set_info import PodSetInfo
from dispatcher.settings.custom_adapter import (
    ALWAYS_COPIED,
    Computed,
    CustomAdapter,
    FieldSetting,
    PodFields,
)
from dispatcher.settings.field_paths import EACH, FieldPath


def adapter_for(entry: CustomAdapter) -> "DeclarativeAdapter":
    return _WithPodSets(entry) if entry.pod_sets else _WithoutPodSets(entry)


class DeclarativeAdapter(JobAdapter):
    """What every entry has, whoever queues its kind."""

    is_declarative = True
    forwards_other_edits = False

    def __init__(self, entry: CustomAdapter) -> None:
        kind, version, group = entry.name.split(".", 2)
        self.entry = entry
        self.name = entry.name
        self.resource = Resource(group, version, kind, entry.plural or "")  # else discovery tells
        self.reports_status = entry.copy_status != ()
        self.forwarded_fields = entry.forward
        self.tells_outcome = bool(entry.succeeded_when or entry.failed_when)
        self._status = DeclaredStatus(entry)
        self._set = {path: entry.expression(source, "dyn") for path, source in entry.set.items()}
        self._needs = entry.expression(entry.needs, "list") if entry.needs else None
        limit = entry.time_limit
        self._time_limit = (
            entry.expression(limit.cel, "int") if isinstance(limit, Computed) else limit
        )

    def why_not_dispatchable(self, job: Json) -> str | None:
        try:
            for expression in self._set.values():
                _evaluate("set", expression, job)
        except BadJob as error:
            return str(error)
        return None

    def status_from(self, job: Json, copy: Json) -> Json:
        return self._status.taken_from(job, copy)

    def status_without_copy(self, job: Json) -> Json:
        return self._status.without_copy(job)

    def outcome(self, job: Json) -> Outcome | None:
        return self._status.outcome(job)

    def why_status_unreadable(self, job: Json) -> str | None:
        return self._status.why_unreadable(job)

    def time_limit(self, job: Json) -> float | None:
        seconds = None
        if isinstance(self._time_limit, Expression):
            with suppress(BadJob):  # a job without a limit only waits longer
                seconds = _evaluate("timeLimit", self._time_limit, job)
        elif self._time_limit:
            seconds = value_at(job, self._time_limit)
        return seconds if type(seconds) is int and seconds > 0 else None

    def edits_to_forward(self, job: Json, copy: Json) -> Json | None:
        if digests_on(copy) or not self.forwarded_fields:
            return super().edits_to_forward(job, copy)
        found = {"spec": copy.get("spec", {})}
        wanted = with_fields_of(self.copy_of(job), found, self.entry.forward)
        return merge_patch(found, wanted) or None

    def pod_specs(self, job: Json) -> list[Json]:
        specs, paths = self._specs_in_templates(job), self.entry.dependencies
        volumes = _all_at(job, paths.volumes, dict)
        containers = [
            {field: each[field] for field in ("env", "envFrom") if field in each}
            for each in _all_at(job, paths.containers, dict)
        ]
        if containers or volumes:
            specs = [*specs, {"containers": containers, "volumes": volumes}]
        return specs

    def dependencies(self, job: Json) -> list[Json]:
        paths = self.entry.dependencies
        return [
            {"kind": kind, "name": name}
            for kind, each in (("ConfigMap", paths.config_maps), ("Secret", paths.secrets))
            for name in _all_at(job, each, str)
        ]

    def needs(self, job: Json) -> set[tuple[str, str]]:
        """An operator names what it makes after the job, and most make ConfigMaps and Secrets."""
        if self._needs:
            needs = needs_in(_evaluate("needs", self._needs, job))
        else:  # of the copy, since `drop` and `set` may take a name away
            needs = needs_in(self._specs_in_templates(job))
            needs = needs and needs_in(self._specs_in_templates(self.copy_of(job)))
        own_name, often_made = ObjectKey.of(job).name, (CONFIG_MAPS.kind, SECRETS.kind)
        return {
            (kind, name)
            for kind, name in needs
            if own_name not in name or (self._needs and kind not in often_made)
        }

    def _specs_in_templates(self, job: Json) -> list[Json]:
        if self.entry.pod_templates is None:
            return super().pod_specs(job)
        return _all_at(job, tuple((*path, "spec") for path in self.entry.pod_templates), dict)

    def _copy_released_from(self, hold: Hold, job: Json) -> Json:
        kept = (*ALWAYS_COPIED, *self.entry.keep)
        copy = hold.released({field: value for field, value in job.items() if field in kept})
        for path in self.entry.drop:
            put(copy, path, None)
        for path, expression in self._set.items():
            with suppress(BadJob):  # why_not_dispatchable reports it
                put(copy, path, _evaluate("set", expression, job))
        return copy


class _WithoutPodSets(DeclarativeAdapter, ManagedByAdapter):
    def __init__(self, entry: CustomAdapter) -> None:
        super().__init__(entry)
        self.managed_by_path = entry.managed_by
        self.native_manager = entry.native_manager
        self._suspend = _field_value(entry.suspension)

    def copy_of(self, job: Json) -> Json:
        copy = self._copy_released_from(self._hold, job)
        return self._suspend.held(copy) if self._suspend else copy

    def is_suspended(self, copy: Json) -> bool:
        return self._suspend is not None and self._suspend.is_in(copy)


class _WithPodSets(DeclarativeAdapter, PodSetsAdapter):
    def __init__(self, entry: CustomAdapter) -> None:
        super().__init__(entry)
        self.held_by = _hold_of(entry)
        self.suspend = _field_value(entry.suspension)
        owners = (each.partition(".") for each in entry.pod_owners)
        self.pod_owners = tuple(Resource(group, "", "", plural) for plural, _, group in owners)
        self._pod_sets = entry.expression(entry.pod_sets or "[]", "list")

    def pod_sets(self, job: Json) -> list[Json]:
        pod_sets: list[Json] = _evaluate("podSets", self._pod_sets, job)
        return pod_sets

    def copy_of(self, job: Json) -> Json:
        return self._copy_released_from(self.held_by, job)

    def pods_ready(self, job: Json) -> bool:
        return self._status.is_ready(job)

    def with_pod_set_infos(self, copy: Json, infos: Mapping[str, PodSetInfo]) -> Json:
        if not self.entry.pod_fields:
            return super().with_pod_set_infos(copy, infos)
        result = cloned(copy)
        for fields in self.entry.pod_fields:
            for name, info in infos.items():
                if fields.pod_set in (None, name):
                    _add_info(result, fields, info)
        return result


def _evaluate(key: str, expression: Expression, job: Json) -> Any:
    """Without the status, so that what is asked of a running job is answered from the cache."""
    try:
        return expression.evaluate({name: each for name, each in job.items() if name != "status"})
    except Refused as error:
        raise BadJob(str(error)) from None
    except EvaluationError as error:
        raise AdapterFailure(f"the adapter's {key} fails for this job: {error}") from None


def _hold_of(entry: CustomAdapter) -> Hold:
    if isinstance(entry.held_by, FieldSetting):
        return FieldValue(entry.held_by.field, entry.held_by.value)
    if entry.held_by == "AbsentOperator":
        return AbsentOperator()
    return ManagedBy(entry.managed_by, entry.native_manager)


def _field_value(setting: FieldSetting | None) -> FieldValue | None:
    return FieldValue(setting.field, setting.value) if setting else None


def _all_at(job: Json, paths: tuple[FieldPath, ...], kind: type) -> list[Any]:
    return [each for path in paths for each in values_at(job, path) if isinstance(each, kind)]


def _add_info(copy: Json, fields: PodFields, info: PodSetInfo) -> None:
    for selector in _made_at(copy, fields.node_selector, dict) if info.node_selector else ():
        selector.update(info.node_selector | selector)  # a step may ask for other nodes
    for paths, entries in (fields.labels, info.labels), (fields.annotations, info.annotations):
        for mapping in _made_at(copy, paths, dict) if entries else ():
            mapping.update(entries)
    for tolerations in _made_at(copy, fields.tolerations, list) if info.tolerations else ():
        tolerations.extend([each for each in info.tolerations if each not in tolerations])
    for path in fields.labels:
        if path != ("metadata", "labels"):  # the copy's own queue label is not ours to decide
            put(copy, (*path, api.QUEUE_NAME), None)


def _made_at(copy: Json, paths: tuple[FieldPath, ...], kind: type) -> list[Any]:
    """What is at those paths, after making an empty one at each that names a single field."""
    for path in paths:
        if EACH not in path and value_at(copy, path) is None:
            put(copy, path, kind())
    return _all_at(copy, paths, kind)
