"""Cordons a worker or declares it dead, by annotating its MultiKueueCluster."""

from collections.abc import Callable, Mapping
from functools import partial

from dispatcher.fleet.outage import SIGNS_OF_LIFE, is_active, reported_state
from dispatcher.kube.errors import Conflict
from dispatcher.kube.meta import annotations_of, merged
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.taints import BadTaint, Taint, parse_taints
from dispatcher.kueue import api, keys, names
from dispatcher.kueue.cordon import CORDON_KEYS, Cordon
from dispatcher.settings.errors import ConfigurationError, advice_on
from dispatcher.tools.membership.changes import ChangeVerb, Progress, Side, require_kueue

CORDON = Taint(names.CORDONED, "", "NoSchedule")


async def set_cordon(
    manager: Side, name: str, cordoned: bool, progress: Progress, *, reason: str | None = None
) -> None:
    """A cordon keeps the deadline of a drain, and its reason unless another is given."""
    if cordoned:
        given = {} if reason is None else {names.CORDON_REASON: reason or None}
        await cordon_with(manager, name, given, progress)
        return
    before = await _edit_cluster(manager, name, uncordon_patch, "uncordoned", progress)
    if (cordon := Cordon.on(before)) and cordon.deadline is not None:
        progress.tell(f"drain of {name} called off")


async def cordon_with(
    manager: Side, name: str, annotations: Mapping[str, str | None], progress: Progress
) -> Cordon:
    """Writes the taint and those annotations at once, and returns the cordon that then stands."""
    patch_of = partial(cordon_patch, annotations=annotations)
    before = await _edit_cluster(manager, name, patch_of, "cordoned", progress)
    return Cordon.from_annotations(annotations_of(merged(before, patch_of(before))))


def cordon_patch(cluster: Json, annotations: Mapping[str, str | None]) -> Json:
    """Other taints stay. If the last cordon was lifted by hand, its deadline does not return."""
    if Cordon.on(cluster):
        return {"metadata": {"annotations": dict(annotations)}}
    taints = ",".join(map(str, (*taints_of(cluster), CORDON)))
    fresh = {**dict.fromkeys(CORDON_KEYS), **annotations, names.TAINTS: taints}
    return {"metadata": {"annotations": fresh}}


def uncordon_patch(cluster: Json) -> Json:
    """Empty if there is nothing to do. Other taints stay."""
    taints = taints_of(cluster)
    others = [each for each in taints if each.key != CORDON.key]
    removal: Json = dict.fromkeys(annotations_of(cluster).keys() & CORDON_KEYS)
    if len(others) < len(taints):
        removal[names.TAINTS] = ",".join(map(str, others)) or None
    return {"metadata": {"annotations": removal}} if removal else {}


def taints_of(cluster: Json) -> tuple[Taint, ...]:
    try:
        return parse_taints(annotations_of(cluster).get(names.TAINTS, ""))
    except BadTaint as error:
        raise ConfigurationError(
            f"correct annotation {names.TAINTS} of {ObjectKey.of(cluster)} first: {error}"
        ) from None


async def declare_dead(manager: Side, name: str, progress: Progress, *, force: bool) -> None:
    """Records that nothing runs on the worker any more, so that its jobs may go elsewhere."""

    def patch_of(cluster: Json) -> Json:
        if keys.is_yes(annotations_of(cluster), names.DEAD):
            return {}
        if is_active(cluster) and not force:
            raise ConfigurationError(
                f"{name} is active, so its jobs may be running. Move them with `dispatcher drain "
                f"{name}`, or use --force if its status is out of date"
            )
        reason = reported_state(cluster).get("reason")
        if reason in SIGNS_OF_LIFE and not force:
            raise ConfigurationError(
                f"{name} still answers ({reason}), so its jobs may be running, and would run "
                "twice. `dispatcher doctor` has the remedy. Use --force if nothing runs there"
            )
        return {"metadata": {"annotations": {names.DEAD: "true"}}}

    await _edit_cluster(manager, name, patch_of, "declared dead", progress)


async def undo_declare_dead(manager: Side, name: str, progress: Progress) -> None:
    def patch_of(cluster: Json) -> Json:
        is_set = names.DEAD in annotations_of(cluster)
        return {"metadata": {"annotations": {names.DEAD: None}}} if is_set else {}

    await _edit_cluster(manager, name, patch_of, "no longer declared dead", progress)


async def _edit_cluster(
    manager: Side, name: str, patch_of: Callable[[Json], Json], state: str, progress: Progress
) -> Json:
    """Brings a MultiKueueCluster into that state, and says so. Returns it as it was before."""
    while True:
        cluster = await _cluster(manager, name)
        change = manager.patch(api.MULTIKUEUE_CLUSTERS, cluster, patch_of(cluster))
        try:
            if not progress.dry_run:
                await change.make()
        except Conflict:  # with a write of its status, or of another taint
            continue
        already = "already " if change.action is ChangeVerb.NOTHING else ""
        progress.tell(f"{name} {already}{state}")
        return cluster


async def _cluster(manager: Side, name: str) -> Json:
    if found := await manager.client.find(api.MULTIKUEUE_CLUSTERS, ObjectKey("", name)):
        return found
    await require_kueue(manager)
    clusters = (await manager.client.list(api.MULTIKUEUE_CLUSTERS)).items
    known = [ObjectKey.of(each).name for each in clusters]
    advice = advice_on(name, known) if known else "it has none"
    raise ConfigurationError(f"the manager has no MultiKueueCluster {name}; {advice}")
