"""An operator's word that nothing runs on a worker any more, so that its jobs may go elsewhere."""

from dispatcher.app.membership.changes import Progress, Side
from dispatcher.app.membership.cordon import edit_cluster
from dispatcher.fleet.outage import SIGNS_OF_LIFE
from dispatcher.kube.meta import annotations_of, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import flags, names
from dispatcher.kueue.clusters import reported_state
from dispatcher.settings.errors import ConfigurationError


async def declare_dead(manager: Side, name: str, progress: Progress, *, force: bool) -> None:
    def patch_of(cluster: Json) -> Json:
        if flags.is_yes(annotations_of(cluster), names.DEAD):
            return {}
        if true_condition(cluster, "Active") and not force:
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

    await edit_cluster(manager, name, patch_of, "declared dead", progress)


async def undo_declare_dead(manager: Side, name: str, progress: Progress) -> None:
    def patch_of(cluster: Json) -> Json:
        is_set = names.DEAD in annotations_of(cluster)
        return {"metadata": {"annotations": {names.DEAD: None}}} if is_set else {}

    await edit_cluster(manager, name, patch_of, "no longer declared dead", progress)
