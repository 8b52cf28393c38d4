"""What a benchmark may ask of the stub: `POST /control/METHOD`, with its arguments as JSON."""

import time
from itertools import islice
from statistics import fmean

from benchmarks.stub import objects, seeding
from benchmarks.stub.world import World
from dispatcher.kube.resources import PODS, Json


class Control:
    def __init__(self, world: World) -> None:
        self._world = world
        self._tally = world.tally

    def seed(self, state: seeding.State, count: int) -> None:
        seeding.seed(self._world, state, count)

    def running_stand_ins(self) -> int:
        pods = self._world.manager.store[PODS].objects.values()
        return sum(b'"phase":"Running"' in each.encoded for each in pods)

    def log_bytes(self) -> dict[str, int]:
        return self._tally.log_bytes

    def reset(self) -> None:
        self._tally.reset()

    def submit(self, count: int, in_flight: int, rate: float | None = None) -> None:
        """At most `rate` a second, and no more while `in_flight` of them have yet to start."""
        _Arrivals(self._world, count, in_flight, rate).advance()

    def submit_large(self, count: int, args: int, length: int) -> None:
        """Jobs whose container has that many more arguments, each of that length."""
        for _ in range(count):
            self._world.manager.submit(more_args=["x" * length] * args)

    def finish(self, worker: int, count: int) -> None:
        """Ends the jobs that have run longest on the worker at that index."""
        chosen = self._world.workers[worker]
        for serial in [*islice(chosen.admitted, count)]:
            chosen.finish(serial)

    def progress(self) -> Json:
        tally, workers = self._tally, self._world.workers
        return {
            "jobs": tally.jobs,
            "started": len(tally.started),
            "finished": len(tally.finished),
            "last_dispatch": tally.last_dispatch,
            "last_start": tally.last_start,
            "writes_for_old_jobs": tally.writes_for_old_jobs,
            "jobs_written": len(tally.manager_writes),
            "admitted": sum(len(each.admitted) for each in workers),
            "refused_mirrors": sum(len(each.pending) for each in workers),
            "workers_used": sum(bool(each.admitted) for each in workers),
            "watched_clusters": sum(
                bool(each.jobs.watchers and each.workloads.watchers)
                for each in self._world.clusters.values()
            ),
            "faults": tally.faults[:5],
        }

    def cost_of_waiting(self, first: int) -> Json:
        """Since the stub began, of the jobs from that serial number on, which queue in order."""
        tally = self._tally
        writes = [tally.manager_writes[serial] for serial in range(first, tally.jobs)]
        return {
            "mean_writes": fmean(writes),
            "most_writes": max(writes),
            "jobs_with_more_writes": sum(each > 1 for each in writes),
            "jobs_mirrored": len(tally.refused),
            "last_place_mirrored": max((each - first + 1 for each in tally.refused), default=0),
        }

    def requests(self) -> list[tuple[str, str, str, int, int]]:
        """Cluster, verb, resource, code and count."""
        return [(*what, count) for what, count in self._tally.requests.items()]

    def worker_watches(self) -> int:
        """How many are open."""
        return sum(len(each.watchers) for w in self._world.workers for each in w.store.values())

    def objects_of(self, serial: int) -> Json:
        """A job's objects, by cluster and kind."""
        found: Json = {}
        for cluster in self._world.clusters.values():
            places = (
                (cluster.jobs, objects.job_key(serial)),
                (cluster.workloads, objects.workload_key(serial)),
            )
            for collection, key in places:
                if key in collection.objects:
                    found[f"{cluster.name} {collection.resource.kind}"] = collection.get(key)
        return found


class _Arrivals:
    def __init__(self, world: World, count: int, in_flight: int, rate: float | None) -> None:
        self._world = world
        self._left = count
        self._places = in_flight
        self._gap = 1 / rate if rate else 0
        self._is_pausing = False
        self._due = time.monotonic()
        world.manager.on_start = self._free_a_place

    def advance(self) -> None:
        while self._left and self._places and not self._is_pausing:
            self._left -= 1
            self._places -= 1
            self._world.manager.submit()
            if self._gap:
                # A timer that fires late does not slow the pace, but a long stall is not made up.
                now = time.monotonic()
                self._due = max(self._due + self._gap, now)
                self._is_pausing = True
                self._world.clock.later(self._due - now, self._resume)

    def _resume(self) -> None:
        self._is_pausing = False
        self.advance()

    def _free_a_place(self) -> None:
        self._places += 1
        self.advance()
