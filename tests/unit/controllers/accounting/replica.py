"""A replica's accounting on caches that a test fills, in virtual time."""

import asyncio
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

from dispatcher.controllers.accounting import Accounting
from dispatcher.controllers.accounting.controller import TIDY_SECONDS
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.kube.cache import Cache
from dispatcher.kube.meta import cloned, new_condition, timestamp, with_entry
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import mirror_of
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration
from tests.unit.controllers.workload.decision import objects as o

GPU = "nvidia.com/gpu"
SECONDS, COST = "dispatcher_resource_seconds", "dispatcher_cost"
WORKERS = ("a", "b")


class Servers:
    """The objects of the manager and of each worker, and the replicas that watch them."""

    def __init__(self):
        self.objects = {place: {} for place in ("workloads", "clusters", *WORKERS)}
        self.now = 1_800_000_000
        self.replicas = []
        self.unreachable = set()
        self.workers_behind_by = 0
        self._versions = count(1)
        for name in WORKERS:
            self.set_prices(name, "")

    def wait(self, seconds):
        end = self.now + seconds
        while (tick := (self.now // TIDY_SECONDS + 1) * TIDY_SECONDS) <= end:
            self.now = tick
            for replica in self.replicas:
                replica.accounting.tidy()
        self.now = end

    @contextmanager
    def workers_clock(self):
        self.now -= self.workers_behind_by
        yield
        self.now += self.workers_behind_by

    def put(self, place, obj):
        obj = o.with_metadata(obj, resourceVersion=str(next(self._versions)))
        self.objects[place][ObjectKey.of(obj)] = obj
        self._announce(place, obj, deleted=False)

    def delete(self, place, key):
        if obj := self.objects[place].pop(key, None):
            gone = o.with_metadata(obj, resourceVersion=str(next(self._versions)))
            self._announce(place, gone, deleted=True)

    def set_prices(self, name, text):
        metadata = {"name": name, "uid": name, "annotations": {names.PRICES: text}}
        self.put("clusters", {"metadata": metadata})

    def cut(self, name):
        self.unreachable.add(name)
        for replica in self.replicas:
            replica.note_health(name)

    def heal(self, name):
        self.unreachable.discard(name)
        for replica in self.replicas:
            replica.fill(name)
            replica.note_health(name)

    def _announce(self, place, obj, *, deleted):
        for replica in () if place in self.unreachable else self.replicas:
            replica.caches[place].observe(cloned(obj), deleted=deleted)


class Replica:
    """It stands for the fleet too, of which accounting reads little."""

    def __init__(self, servers, heartbeat=None):
        self.servers = servers
        self.manager = manager = ManagerCluster(None, Configuration(), [])
        manager.workloads.healthy = True
        metadata = {"name": o.CHECK, "uid": "check", "resourceVersion": "1"}
        check = {"metadata": metadata, "spec": {"controllerName": api.MULTIKUEUE}}
        manager.checks.cache.record(check | {"status": heartbeat or {}})
        self.worker_changed = Signal()
        self.workers = {}
        self.caches = {"workloads": manager.workloads.cache, "clusters": manager.clusters.cache}
        self.warnings = []
        self._term = None
        self.accounting = Accounting(
            manager, self, Routes(manager, Configuration()), lambda: servers.now
        )
        self.fill("workloads")
        self.fill("clusters")
        self._settling = set(WORKERS)
        self.accounting.start()
        for name in WORKERS:
            self.caches[name] = Cache()
            mirrors = SimpleNamespace(cache=self.caches[name])
            self.workers[name] = SimpleNamespace(mirrors=mirrors, is_connected=False)
            self.worker_changed.emit(name)
            if name not in servers.unreachable:
                self.fill(name)
            self._settling.discard(name)
            self.note_health(name)
        servers.replicas.append(self)

    def is_settling(self, name):
        return name in self._settling

    def fill(self, place):
        self.caches[place].begin_listing()
        self.caches[place].finish_listing(map(cloned, self.servers.objects[place].values()), "0")

    def note_health(self, name):
        self.workers[name].is_connected = name not in self.servers.unreachable
        self.worker_changed.emit(name)

    async def lead(self):
        self._term = asyncio.create_task(
            self.accounting.lead(lambda _, why: self.warnings.append(why))
        )
        await asyncio.sleep(0)

    async def step_down(self):
        if self._term:
            self._term.cancel()
            await asyncio.wait([self._term])

    async def exit(self):
        self.servers.replicas.remove(self)
        await self.step_down()

    def scrape(self, family=SECONDS):
        """By namespace, worker and resource."""
        labels = "job_namespace", "cluster", "resource"
        [found] = [each for each in self.accounting.collect() if each.name == family]
        return {tuple(map(each.labels.get, labels)): each.value for each in found.samples}


class Job:
    """Its methods do what Kueue and the leader would. With `stock`, MultiKueue dispatches it."""

    def __init__(self, servers, name="train", namespace="team", *, gpus=1, pods=1, stock=False):
        self._servers, self._is_stock = servers, stock
        self.key, self.cluster = ObjectKey(namespace, name), None
        container = {"resources": {"limits": {GPU: gpus}}}
        pod_set = {"name": "main", "count": pods, "template": {"spec": {"containers": [container]}}}
        metadata = {"namespace": namespace, "name": name, "uid": name}
        workload = {"metadata": metadata, "spec": {"podSets": [pod_set]}}
        owner = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "uid": "job"}}
        servers.put("workloads", o.with_check(o.owned_by(workload, owner), "Pending"))

    @property
    def workload(self):
        return self._servers.objects["workloads"][self.key]

    def on_manager(self, change):
        self._servers.put("workloads", change(self.workload))

    def on_worker(self, change):
        with self._servers.workers_clock():
            mirror = change(self._servers.objects[self.cluster][self.key])
        self._servers.put(self.cluster, mirror)

    def mirror_to(self, cluster, **assignment):
        mirror = mirror_of(Workload(self.workload), cluster, o.ORIGIN)
        uid = f"{self.key.name}-{self._servers.now}"
        admission = {"clusterQueue": "local", "podSetAssignments": [{"name": "main", **assignment}]}
        with self._servers.workers_clock():
            created_at = timestamp(self._servers.now)
            mirror = o.with_metadata(mirror, uid=uid, creationTimestamp=created_at)
            mirror = o.with_status(self._dated(mirror, "Admitted"), admission=admission)
        self._servers.put(cluster, o.as_stock_makes_it(mirror) if self._is_stock else mirror)

    def start(self, cluster="a", **assignment):
        self.cluster = cluster
        self.on_manager(lambda w: o.with_status(w, admission={"clusterQueue": "gpus"}))
        self.on_manager(lambda w: self._dated(self._dated(w, "QuotaReserved"), "Evicted", False))
        self.mirror_to(cluster, **assignment)
        self._claim(stands=True)
        self.on_manager(lambda w: self._dated(o.committed(w, cluster), "Admitted"))
        return self

    def finish_on_worker(self, reason="Succeeded"):
        self.on_worker(lambda mirror: self._dated(mirror, "Finished", reason=reason))

    def finish_on_manager(self, reason="Succeeded"):
        self.on_manager(lambda w: self._dated(w, "Finished", reason=reason))

    def finish(self, reason="Succeeded"):
        self.finish_on_worker(reason)
        self.finish_on_manager(reason)

    def evict_on_worker(self):
        self.on_worker(
            lambda m: self._dated(self._dated(m, "Evicted", reason="Preempted"), "Admitted", False)
        )

    def evict_on_manager(self, reason="Preempted"):
        self.on_manager(lambda w: self._dated(o.evicted(w), "Evicted", reason=reason))

    def remove_mirror(self):
        self._servers.delete(self.cluster, self.key)

    def release(self):
        self._claim(stands=False)
        self.on_manager(lambda w: o.with_status(o.without_quota(w), admission=None))

    def evict(self, reason="Preempted"):
        self.evict_on_manager(reason)
        self.remove_mirror()
        self.release()

    def _dated(self, obj, kind, holds=True, reason=""):
        return self._with(obj, new_condition(obj, kind, holds, reason, ""))

    def _with(self, obj, condition):
        condition |= {"lastTransitionTime": timestamp(self._servers.now)}
        conditions = obj.get("status", {}).get("conditions")
        return o.with_status(obj, conditions=with_entry(conditions, condition, key="type"))

    def _claim(self, *, stands):
        if not self._is_stock:
            workload = Workload(self.workload)
            claim = Claim(self.cluster, workload.attempt, o.ORIGIN, stands)
            self.on_manager(lambda w: self._with(w, claim.as_condition(workload)))
