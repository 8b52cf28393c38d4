"""Does a kubelet's duty by the Pods that others bind to a virtual Node, where they cannot run.

It fails them, so that their owners need not wait for ever, and it confirms their deletion.
"""

from contextlib import suppress

from dispatcher.controllers.pods.stand_in_spec import has_label
from dispatcher.fleet.pod_lookup import PodLocation
from dispatcher.fleet.virtual_nodes import VirtualNodes, awaits_kubelet
from dispatcher.kube.errors import NotFound
from dispatcher.kube.flowcontrol import RateLimit
from dispatcher.kube.pods import has_ended
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.binding import is_bindable, is_bound

REASON = "VirtualNode"
_WRITES_PER_SECOND = 5  # a ReplicaSet replaces each Pod as soon as it fails


class ForeignPodController:
    def __init__(self, nodes: VirtualNodes) -> None:
        self._nodes = nodes
        self._queue = WorkQueue("pod", self._reconcile)
        self._writes = RateLimit(per_second=_WRITES_PER_SECOND, at_once=1)

    async def run(self) -> None:
        with self._nodes.following_pods(self._on_pod):
            await self._queue.run()

    def _on_pod(self, _old: Json | None, new: Json | None) -> None:
        if new and self._is_foreign(new):
            self._queue.add(ObjectKey.of(new))

    def _is_foreign(self, pod: Json) -> bool:
        is_stand_in = has_label(pod, self._nodes.origin) or PodLocation.marked_on(pod)
        return not (is_stand_in or is_bound(pod))

    async def _reconcile(self, key: ObjectKey) -> None:
        if not ((pod := self._nodes.pod(key)) and self._is_foreign(pod)):
            return
        # One that may be a dispatched job is never failed, even without the proof.
        if not (has_ended(pod) or is_bindable(pod)):
            message = f"Pod was rejected: {pod['spec']['nodeName']} only shows a worker's Pods"
            async with self._writes.admitted():
                with suppress(NotFound):
                    await self._nodes.fail(pod, REASON, message)
        elif awaits_kubelet(pod):
            async with self._writes.admitted():
                await self._nodes.delete(pod)
