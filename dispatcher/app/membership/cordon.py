"""A cordon is one of the taints of a MultiKueueCluster."""

from collections.abc import Callable
from functools import partial

from dispatcher.app.membership.changes import Action, Progress, Side
from dispatcher.app.membership.identity import require_kueue
from dispatcher.kube.errors import Conflict
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue import api, names
from dispatcher.placement.taints import BadTaint, Taint, parse_taints
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.section import advice_on

CORDON = Taint(names.CORDONED, "", "NoSchedule")


async def set_cordon(manager: Side, name: str, cordoned: bool, progress: Progress) -> None:
    state = "cordoned" if cordoned else "uncordoned"
    await edit_cluster(manager, name, partial(cordon_patch, cordoned=cordoned), state, progress)


async def edit_cluster(
    manager: Side, name: str, patch_of: Callable[[Json], Json], state: str, progress: Progress
) -> None:
    """Brings a MultiKueueCluster into that state, and says so."""
    while True:
        cluster = await _cluster(manager, name)
        change = manager.patch(api.MULTIKUEUE_CLUSTERS, cluster, patch_of(cluster))
        try:
            if not progress.dry_run:
                await change.make()
        except Conflict:  # with a write of its status, or of another taint
            continue
        already = "already " if change.action is Action.NOTHING else ""
        progress.tell(f"{name} {already}{state}")
        return


def cordon_patch(cluster: Json, cordoned: bool) -> Json:
    """Empty if there is nothing to do. Other taints stay."""
    taints = taints_of(cluster)
    if any(each.is_cordon for each in taints) == cordoned:
        return {}
    wanted = [*taints, CORDON] if cordoned else [each for each in taints if not each.is_cordon]
    return {"metadata": {"annotations": {names.TAINTS: ",".join(map(str, wanted)) or None}}}


def taints_of(cluster: Json) -> tuple[Taint, ...]:
    try:
        return parse_taints(annotations_of(cluster).get(names.TAINTS, ""))
    except BadTaint as error:
        raise ConfigurationError(
            f"correct annotation {names.TAINTS} of {Key.of(cluster)} first: {error}"
        ) from None


async def _cluster(manager: Side, name: str) -> Json:
    if found := await manager.client.find(api.MULTIKUEUE_CLUSTERS, Key("", name)):
        return found
    await require_kueue(manager)
    clusters = (await manager.client.list(api.MULTIKUEUE_CLUSTERS)).items
    known = [Key.of(each).name for each in clusters]
    advice = advice_on(name, known) if known else "it has none"
    raise ConfigurationError(f"the manager has no MultiKueueCluster {name}; {advice}")
