"""A test's own slice of the shared sandbox, under names that no other test uses."""

import secrets
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from dispatcher import with_mode
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Conflict, NotFound
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import new_condition, timestamp, true_condition, uid_of, with_entry
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    JOBS,
    NAMESPACES,
    PODS,
    REPLICA_SETS,
    SECRETS,
    STATEFUL_SETS,
    ObjectKey,
)
from dispatcher.kueue import api
from dispatcher.sandbox import manifests
from dispatcher.sandbox.kueue_standin import status
from dispatcher.sandbox.kueue_standin.names import MANAGED
from dispatcher.sandbox.kueue_standin.pairing import is_owned_by
from dispatcher.sandbox.layout import Layout
from dispatcher.sandbox.layout import WorkerLayout as Worker
from dispatcher.sandbox.resources import new, resource_of
from tests.support.link import Link
from tests.support.manifests import priority_class
from tests.support.roles import built_in_worker_rules, grant_on_workers, worker_access
from tests.support.waiting import eventually

__all__ = ["Fleet", "Site", "Worker"]

_MAKERS_OF_PODS = (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)


def _holds(satisfies, obj):
    return true_condition(obj, satisfies) if isinstance(satisfies, str) else satisfies(obj)


def _was_replaced(workload):
    return (true_condition(workload, "Finished") or {}).get("reason") == "WorkloadSliceReplaced"


class Site:
    """The slice's part of one cluster. `client` goes straight to the server, past `link`.

    A worker's `name` is that of its MultiKueueCluster. Where a method takes a job or a Workload,
    it goes by name, so the manager's object also finds its copy on a worker.
    """

    def __init__(self, name, cluster, link, namespace):
        self.name = name
        self.cluster = cluster
        self.client = cluster.client
        self.link = link
        self.namespace = self.queue = namespace
        self.access = None
        """Of a worker: the dispatcher's identity there, which its Secret holds."""
        self.roles = set()
        self._applied = {}

    async def apply(self, *objects):
        """Creates or updates objects, which are deleted when the test ends."""
        self._applied |= {(resource_of(obj), ObjectKey.of(obj)): None for obj in objects}
        await self.cluster.apply(*objects)

    async def list(self, resource):
        return (await self.client.list(resource, Scope(self.namespace))).items

    async def find(self, resource, obj):
        return await self.client.find(resource, ObjectKey.of(obj))

    async def wait_for(self, resource, obj, satisfies=bool):
        """The object, once it exists and `satisfies`: a function, or a condition that is True."""
        __tracebackhide__ = True
        return await eventually(
            lambda: self.client.get(resource, ObjectKey.of(obj)), partial(_holds, satisfies)
        )

    async def wait_until_gone(self, resource, obj):
        __tracebackhide__ = True
        await eventually(lambda: self.find(resource, obj), lambda found: found is None)

    def job(self, name=None, **options):
        """A Job for the slice's queue. The options are those of `manifests.job`."""
        return manifests.job(name or secrets.token_hex(3), self.namespace, self.queue, **options)

    async def submit(self, name=None, **options):
        """Submits a Job that runs on this very cluster."""
        return await self.client.create(JOBS, self.job(name, **{"managed_by": None, **options}))

    async def create(self, *objects):
        """Creates jobs of any kind, and returns them as the server has them."""
        return [await self.client.create(resource_of(obj), obj) for obj in objects]

    async def report(self, job, new_status):
        """Replaces the job's status, as its operator would."""
        while True:
            newest = await self.client.get(resource_of(job), ObjectKey.of(job))
            with suppress(Conflict):
                return await self.client.replace_status(resource_of(job), newest, new_status)

    async def workloads_of(self, job, satisfies=bool, *, count=1):
        """The Workloads that the job owns here, once there are `count` and each `satisfies`.

        It need not control them. Slices that were replaced are left out.
        """
        __tracebackhide__ = True

        async def owned():
            owner = await self.client.get(resource_of(job), ObjectKey.of(job))
            workloads = await self.list(api.WORKLOADS)
            return [w for w in workloads if is_owned_by(owner, w) and not _was_replaced(w)]

        return await eventually(
            owned, lambda found: len(found) == count and all(_holds(satisfies, w) for w in found)
        )

    async def workload_of(self, job, satisfies=bool):
        """The Workload that the job controls here, once there is one and it `satisfies`."""
        __tracebackhide__ = True

        async def owned():
            uid = uid_of(await self.client.get(resource_of(job), ObjectKey.of(job)))
            scope = Scope(self.namespace, labels=f"{api.JOB_UID}={uid}")
            return (await self.client.list(api.WORKLOADS, scope)).items

        [workload] = await eventually(owned, lambda found: len(found) == 1)
        return await self.wait_for(api.WORKLOADS, workload, satisfies)

    async def write_status(self, workload, change):
        """Applies `change(workload)` as Kueue would, to the newest version. Returns the result."""
        while True:
            newest = await self.client.get(api.WORKLOADS, ObjectKey.of(workload))
            with suppress(Conflict):
                return await self.client.apply(
                    api.WORKLOADS,
                    status.as_applied(change(newest)),
                    manager=status.FIELD_MANAGER,
                    subresource="status",
                )

    async def evict(self, workload):
        """Preempts it. Kueue then stops its job, frees its quota and queues it again."""
        await self.wait_for(
            api.WORKLOADS,
            workload,
            lambda found: status.has(found, "QuotaReserved") and not status.has(found, "Evicted"),
        )
        return await self.write_status(workload, lambda w: status.preempted(w, "A test said so"))

    async def set_active(self, workload, active):
        await self.client.patch(api.WORKLOADS, ObjectKey.of(workload), {"spec": {"active": active}})

    async def set_check(self, workload, name, state, **fields):
        check = {"name": name, "state": state, "message": "", "lastTransitionTime": timestamp()}

        def change(newest):
            checks = with_entry(status.checks_of(newest), check | fields, key="name")
            return status.with_fields(newest, admissionChecks=checks)

        return await self.write_status(workload, change)

    async def activate_check(self, name):
        """Does for an AdmissionCheck what its controller would."""
        check = await self.client.get(api.ADMISSION_CHECKS, ObjectKey("", name))
        patch = {"status": {"conditions": [new_condition(check, "Active", True, "Active", "")]}}
        await self.client.patch(
            api.ADMISSION_CHECKS, ObjectKey.of(check), patch, subresource="status"
        )

    async def set_queue(self, **spec):
        """Changes the ClusterQueue, as in `set_queue(stopPolicy="Hold")`."""
        await self.client.patch(api.CLUSTER_QUEUES, ObjectKey("", self.queue), {"spec": spec})

    async def running_pods(self, job):
        name = job["metadata"]["name"]
        scope = Scope(
            self.namespace, f"batch.kubernetes.io/job-name={name}", "status.phase=Running"
        )
        return (await self.client.list(PODS, scope)).items

    async def wait_until_running(self, job):
        """The job's Pods, once all of them run."""
        __tracebackhide__ = True
        count = job["spec"]["parallelism"]
        return await eventually(lambda: self.running_pods(job), lambda pods: len(pods) == count)

    async def finish_pods(self, job, exit_code=0):
        script = {manifests.RUN_SECONDS: "0", manifests.EXIT_CODE: str(exit_code)}
        for pod in await self.wait_until_running(job):
            with suppress(NotFound):  # a Job that fails deletes its other Pods
                await self.client.patch(
                    PODS, ObjectKey.of(pod), {"metadata": {"annotations": script}}
                )

    async def clear(self):
        """Namespaces stay, as deleting one costs the servers half as much as a whole test."""
        await self.cluster.start_server()
        await self._delete_all(
            *self.cluster.custom_job_kinds, *_MAKERS_OF_PODS, CONFIG_MAPS, SECRETS
        )
        await eventually(lambda: self._delete_all(JOBS, PODS, api.WORKLOADS), lambda seen: not seen)
        applied = [(resource, key) for resource, key in self._applied if resource != NAMESPACES]
        for resource, key in reversed(applied):
            obj = await self.client.find(resource, key)
            lingers = obj and await self.client.delete(resource, obj)
            if lingers and resource in (api.MULTIKUEUE_CLUSTERS, SECRETS):
                with suppress(NotFound):  # no dispatcher is left to take its finalizer off
                    await self.client.patch(resource, key, {"metadata": {"finalizers": []}})
        for resource, key in applied:
            await self.wait_until_gone(resource, new(resource, key.name, key.namespace))

    async def _delete_all(self, *kinds):
        """Pods that Kueue does not manage go with their Job."""
        found = []
        for kind in kinds:
            scope = Scope(self.namespace, labels=MANAGED if kind == PODS else "")
            with suppress(NotFound):  # a kind that has no namespace, such as a Trainer's runtime
                found += [(kind, obj) for obj in (await self.client.list(kind, scope)).items]
        for resource, obj in found:
            with suppress(NotFound, Conflict):
                if await self.client.delete(resource, obj, at_once=resource == PODS):
                    await self.client.patch(
                        resource, ObjectKey.of(obj), {"metadata": {"finalizers": []}}
                    )
        return found


class Fleet:
    """`name` is that of the jobs' namespace, the queues, the MultiKueueConfig and its check."""

    def __init__(self, sandbox, layout, links):
        self.sandbox = sandbox
        self.layout = layout
        self.name = self.namespace = self.queue = self.check = layout.name
        self.secrets_namespace = layout.secrets_namespace
        self.extra_checks = layout.extra_checks
        self.manager = Site("manager", sandbox.manager, links["manager"], self.name)
        self.workers = {
            name: Site(layout.cluster_name(name), sandbox.workers[name], links[name], self.name)
            for name in (worker.name for worker in layout.workers)
        }
        self.sites = [self.manager, *self.workers.values()]
        self._kueue_was_restarted = False

    @classmethod
    @asynccontextmanager
    async def carve(cls, sandbox, *workers, extra_checks=0, **options):
        """`extra_checks` is how many other active checks the manager's queue has.

        The options are those of `Layout`, such as `controller_name` and `manager_cpu`.
        """
        name = f"t{secrets.token_hex(4)}"
        layout = Layout(
            name,
            workers,
            namespace=name,
            secrets_namespace=f"{name}-system",
            cluster_prefix=f"{name}-",
            extra_checks=[f"{name}-check{number}" for number in range(1, extra_checks + 1)],
            **options,
        )
        clusters = [sandbox.manager, *(sandbox.workers[worker.name] for worker in workers)]
        async with AsyncExitStack() as stack:
            links = {c.name: await stack.enter_async_context(Link(sandbox, c)) for c in clusters}
            fleet = cls(sandbox, layout, links)
            stack.push_async_callback(fleet._clear)
            await fleet._set_up()
            yield fleet

    async def submit(self, name=None, **options):
        """Submits a Job to the manager, for a dispatcher to place."""
        return await self.manager.client.create(JOBS, self.manager.job(name, **options))

    async def worker_of(self, job):
        """The worker that the job's Workload names, once it names one."""
        __tracebackhide__ = True
        workload = await self.manager.workload_of(
            job, lambda found: "clusterName" in found.get("status", {})
        )
        return {site.name: site for site in self.sites}[workload["status"]["clusterName"]]

    async def priority(self, value):
        """The labels that give a Job that priority."""
        name = f"{self.name}-priority{value}"
        await all_of(site.apply(priority_class(name, value)) for site in self.sites)
        return {manifests.PRIORITY_CLASS: name}

    async def restart_kueue(self, **options):
        """`Sandbox.restart_kueue` with this slice's Secrets, undone when the test ends."""
        self._kueue_was_restarted = True
        if options.get("multikueue"):  # this mode's role is the one that serves MultiKueue too
            await grant_on_workers(self, built_in_worker_rules(with_mode("Nominate")))
        await self.sandbox.restart_kueue(namespace=self.secrets_namespace, **options)

    async def _set_up(self):
        async def set_up_worker(worker):
            site = self.workers[worker.name]
            await site.apply(new(NAMESPACES, self.namespace), *self.layout.on_worker(worker))
            queue = new(api.LOCAL_QUEUES, self.queue, self.namespace)
            await site.wait_for(api.LOCAL_QUEUES, queue, "Active")

        await self.manager.apply(
            new(NAMESPACES, self.namespace), new(NAMESPACES, self.secrets_namespace)
        )
        for name in self.extra_checks:
            await self.manager.apply(manifests.admission_check(name, "tests.example/check"))
            await self.manager.activate_check(name)
        for site in self.workers.values():
            site.access = await worker_access(site, built_in_worker_rules())
        kubeconfigs = {name: site.access.kubeconfig for name, site in self.workers.items()}
        await self.manager.apply(*self.layout.on_manager(kubeconfigs))
        await all_of(map(set_up_worker, self.layout.workers))

    async def _clear(self):
        self.sandbox.check()
        for site in self.sites:
            site.link.cut()  # so that a dispatcher that still runs makes nothing anew
        if self._kueue_was_restarted:
            await self.sandbox.restart_kueue()
        await all_of(each.clear() for each in self.sites)
