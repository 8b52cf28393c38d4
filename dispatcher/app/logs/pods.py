"""A job's copies on a worker, and their Pods."""

from collections.abc import Iterable

from dispatcher.app.logs.whereabouts import Stay
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.family import Family, families_of, kind_named
from dispatcher.kube.meta import labels_of, uid_of
from dispatcher.kube.resources import PODS, Json, Key
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Owner
from dispatcher.settings.errors import ConfigurationError


async def copies_on(worker: Client, namespace: str, stay: Stay) -> list[Json]:
    copies = []
    for original in stay.originals:
        kind = kind_named(original.api_version, original.kind)
        if copy := await worker.find(kind, Key(namespace, original.name)):
            if not _is_copy_of(original, copy):
                raise ConfigurationError(
                    f"{original.kind} {Key.of(copy)} on {worker.server} is not this job's copy. "
                    f"Check that the context leads to {stay.cluster}"
                )
            copies.append(copy)
    return copies


async def family_of(worker: Client, namespace: str, copies: Iterable[Json]) -> Family:
    """Of the namespace's other Pods, only the metadata are read."""
    listed = (await worker.list(PODS, Scope(namespace, metadata_only=True))).items
    families = await families_of(worker, namespace, set(map(uid_of, copies)), listed, are_all=True)
    keys = sorted({Key.of(pod) for each in families.values() for pod in each.pods})
    pods = [pod for key in keys if (pod := await worker.find(PODS, key))]
    return Family(pods, sorted({kind for each in families.values() for kind in each.hidden}))


def _is_copy_of(original: Owner, copy: Json) -> bool:
    stamp = Stamp.on(copy)
    return api.ORIGIN in labels_of(copy) and (not stamp or stamp.job_uid == original.uid)
