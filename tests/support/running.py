"""For tests in which a running job must not be disturbed, whatever befalls its worker."""

from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import SECRETS
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.resources import new
from tests.support.outcomes import completes, pod_uids, start_running


def cluster_of(site):
    return new(api.MULTIKUEUE_CLUSTERS, site.name)


def secret_of(fleet, site):
    return new(SECRETS, f"{site.cluster.name}-secret", fleet.secrets_namespace)


async def start_running_on(fleet, site, **annotations):
    """The job only prefers that worker, so it could move."""
    annotations[names.PREFERRED_CLUSTERS] = site.name
    job, chosen = await start_running(fleet, annotations=annotations)
    assert chosen is site
    return job


async def ends_undisturbed(fleet, site, job, pods):
    assert await pod_uids(site, job) == pods
    await completes(fleet, site, job)
    assert Workload(await fleet.manager.workload_of(job)).attempt == 0


async def identity_is_recorded(fleet, site):
    def has_identity(cluster):
        return names.WORKER_IDENTITY in annotations_of(cluster)

    await fleet.manager.wait_for(api.MULTIKUEUE_CLUSTERS, cluster_of(site), has_identity)


async def is_protected(fleet, site):
    """Waits for the finalizer on the Secret, which follows that on the MultiKueueCluster."""
    await fleet.manager.wait_for(
        SECRETS, secret_of(fleet, site), lambda found: found["metadata"].get("finalizers")
    )
