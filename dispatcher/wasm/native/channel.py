"""The conversation with one instance, which remembers what that instance has been told."""

from collections.abc import Sequence

from dispatcher.placement import Cluster, Job
from dispatcher.wasm.instance import Instance
from dispatcher.wasm.native.documents import cluster_document, job_document
from dispatcher.wasm.native.messages import Answer, Hook, Tag, request, section, u32s

_MOST_SLOTS = 2048  # past this, numbering starts again, so that departed clusters are overwritten
_SMALLEST_BUFFER = 4096


class Channel:
    def __init__(self, guest: Instance) -> None:
        self._guest = guest
        self._buffer = self._buffer_size = 0
        self._unsent: list[bytes] = []
        # A cluster has a view for each ClusterQueue. Giving each its own slot saves resending
        # them all whenever consecutive jobs use different queues.
        self._slots: dict[tuple[str, str], int] = {}
        self._occupants: dict[int, Cluster] = {}
        self._sent: dict[Cluster, int] = {}

    def set_job(self, job: Job) -> None:
        self._unsent.append(section(Tag.JOB, job_document(job)))

    def ask(self, hook: Hook, clusters: Sequence[Cluster], *sections: bytes) -> Answer:
        candidates = section(Tag.CANDIDATES, u32s(*self._slots_of(clusters)))
        message = request(hook, [*self._unsent, candidates, *sections])
        self._unsent.clear()
        guest = self._guest
        if len(message) > self._buffer_size:
            self._buffer_size = max(len(message), _SMALLEST_BUFFER)
            self._buffer = guest.call("dispatcher_buffer", self._buffer_size)
        guest.write(self._buffer, message)
        answer = guest.call("dispatcher_call")
        length = int.from_bytes(guest.read(answer, 4), "little")
        return Answer(guest.read(answer + 4, length), len(clusters))

    def _slots_of(self, clusters: Sequence[Cluster]) -> list[int]:
        if len(self._slots) > _MOST_SLOTS:
            self._slots.clear()
            self._occupants.clear()
            self._sent.clear()
        sent = self._sent  # by identity: a cluster that changes is a new object
        return [sent[each] if each in sent else self._send(each) for each in clusters]

    def _send(self, cluster: Cluster) -> int:
        key = cluster.name, cluster.queue.name if cluster.queue else ""
        slot = self._slots.setdefault(key, len(self._slots))
        if stale := self._occupants.get(slot):
            del self._sent[stale]
        self._occupants[slot], self._sent[cluster] = cluster, slot
        self._unsent.append(section(Tag.CLUSTER, u32s(slot) + cluster_document(cluster)))
        return slot
