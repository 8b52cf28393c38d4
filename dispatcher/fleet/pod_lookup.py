"""Finds the remote Pod behind a Pod on the manager. The kubelet endpoint trusts this alone.

A tenant can write a Pod's name, labels, annotations, owners and `nodeName`, so those prove nothing.
A stand-in Pod is known by a condition in its status, which names its own UID and the remote Pod's.
A bound Pod's condition names its job's UID, and it stands for that job's Pod of the same name.
"""

import re
from typing import NamedTuple

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.virtual_nodes import VirtualNodes, cluster_of
from dispatcher.kube.meta import true_condition, uid_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.binding import is_bound, is_bound_for

_MESSAGE = re.compile(r"cluster=(\S+) pod=(\S+) uid=(\S+) standIn=(\S+)")


class PodLocation(NamedTuple):
    """A Pod on a worker. It is always in the namespace of the manager's Pod."""

    cluster: str
    key: ObjectKey
    uid: str

    @classmethod
    def marked_on(cls, stand_in: Json) -> "PodLocation | None":
        condition = true_condition(stand_in, names.STANDS_IN) or {}
        found = _MESSAGE.fullmatch(condition.get("message", ""))
        if not found or found[4] != uid_of(stand_in):
            return None
        return cls(found[1], ObjectKey(ObjectKey.of(stand_in).namespace, found[2]), found[3])

    def mark_for(self, stand_in: Json) -> Json:
        where = f"cluster={self.cluster} pod={self.key.name} uid={self.uid}"
        return {
            "type": names.STANDS_IN,
            "status": "True",
            "message": f"{where} standIn={uid_of(stand_in)}",
        }


class NoRemotePod(Exception):
    """The message is for the user, and says nothing of another namespace."""


class NotKnownYet(NoRemotePod):
    """A cache is not current, so asking again may help."""


class PodLookup:
    def __init__(self, nodes: VirtualNodes, fleet: Fleet) -> None:
        self._nodes = nodes
        self._fleet = fleet

    def find(self, key: ObjectKey) -> PodLocation:
        """Raises `NoRemotePod`."""
        nodes = self._nodes
        pod = nodes.pod(key)
        is_known = nodes.knows_pods_on(pod["spec"]["nodeName"]) if pod else nodes.is_synced
        if not is_known or (pod and nodes.shows(key.namespace) is None):
            raise NotKnownYet("the dispatcher is still reading the manager's Pods; try again")
        if not (pod and nodes.shows(key.namespace) and (location := self._behind(pod))):
            raise NoRemotePod(f'pod "{key.name}" is not a Pod of a dispatched job')
        return location

    def _behind(self, pod: Json) -> PodLocation | None:
        if is_bound(pod):
            return self._behind_bound(pod)
        if not (location := PodLocation.marked_on(pod)):
            return None
        cluster, key, uid = location
        remote = self._fleet.pods.get(cluster, key)
        if remote and remote.uid == uid:
            return location
        raise self._not_found(cluster, f'pod "{key.name}" is no longer kept on "{cluster}"')

    def _behind_bound(self, pod: Json) -> PodLocation:
        key, workers = ObjectKey.of(pod), self._fleet.workers
        node = self._nodes.nodes.cache.get(ObjectKey("", pod["spec"]["nodeName"]))
        bound_to = cluster_of(node) if node else ""
        # A worker can be renamed, but its Pods cannot leave their Node.
        for cluster in [bound_to] if bound_to in workers else workers:
            remote = self._fleet.pods.get(cluster, key)
            if remote and is_bound_for(pod, remote.copy.job_uid):
                return PodLocation(cluster, key, remote.uid)
        message = f'pod "{key.name}" has yet to start on "{bound_to}", or is no longer kept there'
        raise self._not_found(bound_to, message)

    def _not_found(self, cluster: str, message: str) -> NoRemotePod:
        if self._fleet.pods.is_current(cluster):
            return NoRemotePod(message)
        return NotKnownYet(f'the dispatcher cannot see the Pods on "{cluster}" now; try again')
