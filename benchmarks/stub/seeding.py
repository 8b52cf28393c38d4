"""Jobs that are there already, as the dispatcher would have left them.

The first on each worker is played through, step by step. The rest are clones of its encodings.
"""

from typing import Literal, get_args

import orjson

from benchmarks.stub import objects, usual_path
from benchmarks.stub.manager import Manager
from benchmarks.stub.store import Collection, Stored
from benchmarks.stub.worker import Worker
from benchmarks.stub.world import World
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kueue.api import WORKLOADS

State = Literal["queued", "reserved", "running", "finished"]
"""Without quota on the manager; with quota, and yet to be placed; dispatched; retained."""

_DIGITS = objects.SERIAL_DIGITS
_SERIAL, _VERSION = b"<serial>", b"<version>"


def seed(world: World, state: State, count: int) -> None:
    """Spreads them evenly over the workers."""
    workers = world.workers[:count]
    if state not in get_args(State):
        raise ValueError(f"a job may be {', '.join(get_args(State))}, but not {state}")
    if state == "running" and count > sum(each.slots - len(each.admitted) for each in workers):
        raise ValueError(f"the workers have no room for {count} more jobs")
    with world.clock.hurried():
        patterns = [_Pattern(world.manager, w, _play(world.manager, w, state)) for w in workers]
    for number in range(len(workers), count):
        worker, serial = workers[number % len(workers)], world.tally.new_serial()
        patterns[number % len(workers)].clone(serial)
        if state == "running":
            worker.admitted[serial] = None
        if state in ("running", "finished"):
            world.tally.note_run(serial, worker.name)
    for worker in workers:
        worker.report_usage()


def _play(manager: Manager, worker: Worker, state: State) -> int:
    serial = manager.submit(has_quota=state != "queued")
    if state in ("queued", "reserved"):
        return serial
    job_key, key, name = objects.job_key(serial), objects.workload_key(serial), worker.name
    job, workload = manager.jobs.get, manager.workloads.get

    def copy_status() -> None:
        operations = usual_path.status_copy(job(job_key), worker.jobs.get(job_key))
        manager.json_patch(JOBS, job_key, operations, "status")

    kueues, ours = usual_path.ADMISSION, usual_path.DISPATCHER
    manager.apply_status(WORKLOADS, key, usual_path.nomination(workload(key), name), kueues)
    worker.create(WORKLOADS, usual_path.mirror(workload(key), name))
    manager.apply_status(WORKLOADS, key, usual_path.claim(workload(key), name), ours)
    worker.create(JOBS, usual_path.copy(job(job_key), workload(key), name))
    manager.apply_status(WORKLOADS, key, usual_path.commit(workload(key), name), kueues)
    copy_status()
    if state == "finished":
        worker.finish(serial)
        copy_status()
    return serial


class _Pattern:
    """One job's objects, with gaps for the version and for the number in names and UIDs."""

    def __init__(self, manager: Manager, worker: Worker, serial: int) -> None:
        places = [
            (collection, key_of)
            for cluster in (manager, worker)
            for collection, key_of in (
                (cluster.jobs, objects.job_key),
                (cluster.store[PODS], objects.job_key),
                (cluster.workloads, objects.workload_key),
            )
            if key_of(serial) in collection.objects
        ]
        found = [collection.get(key_of(serial)) for collection, key_of in places]
        self._unique = {f"train-{serial:0{_DIGITS}}".encode(): b"train-" + _SERIAL}
        for obj in found:
            uid = obj["metadata"]["uid"].encode()
            self._unique[uid] = uid[:-_DIGITS] + _SERIAL
            obj["metadata"]["resourceVersion"] = _VERSION.decode()
        self._parts = [
            (*place, self._with_gaps(obj["metadata"]["labels"]), self._with_gaps(obj))
            for place, obj in zip(places, found, strict=True)
        ]

    def clone(self, serial: int) -> None:
        digits = b"%0*d" % (_DIGITS, serial)
        for collection, key_of, labels, encoded in self._parts:
            filled = labels.replace(_SERIAL, digits), encoded.replace(_SERIAL, digits)
            _insert(collection, key_of(serial), *filled)

    def _with_gaps(self, value: object) -> bytes:
        encoded = orjson.dumps(value)
        for unique, gap in self._unique.items():
            encoded = encoded.replace(unique, gap)
        return encoded


def _insert(collection: Collection, key: ObjectKey, labels: bytes, encoded: bytes) -> None:
    versioned = encoded.replace(_VERSION, b"%d" % (collection.version + 1), 1)
    collection.commit(Stored(key, orjson.loads(labels), versioned))
