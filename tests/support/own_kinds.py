"""Kinds that Kueue does not know. Their spec is a Job's, and a test plays their operator."""

from contextlib import suppress

from dispatcher import Outcome, PodSetsAdapter, Resource
from dispatcher.kube.errors import NotFound
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import ObjectKey
from dispatcher.sandbox import crds
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import CRDS, new, resource_of

SIMULATIONS = Resource("own.tests.example", "v1", "Simulation", "simulations")
SWEEPS = Resource("own.tests.example", "v1", "Sweep", "sweeps")
"""It has no status subresource."""
ENCODINGS = Resource("own.tests.example", "v1", "Encoding", "encodings")
"""Its operator makes its Workloads."""


class Simulation(PodSetsAdapter):
    name = "own.tests.example/simulation"
    resource = SIMULATIONS

    def __init__(self, **members):
        vars(self).update(members)

    def pod_sets(self, job):
        return [{"count": job["spec"]["parallelism"], "template": job["spec"]["template"]}]

    def outcome(self, job):
        phase = phase_of(job)
        return Outcome(phase == "Succeeded") if phase in ("Succeeded", "Failed") else None

    def status_without_copy(self, job):
        return {"phase": "Waiting"} if phase_of(job) == "Running" else status_of(job)

    def pods_ready(self, job):
        return phase_of(job) == "Running"


def phase_of(job):
    return status_of(job).get("phase")


def in_phase(phase):
    return lambda job: phase_of(job) == phase


def manifest(site, resource, **options):
    """The options are those of `manifests.job`."""
    job = site.job(seconds=FOREVER, **options)
    return job | {"apiVersion": resource.api_version, "kind": resource.kind}


async def report(site, job, phase):
    """Writes the job's status on that cluster as an operator would, once the job is there."""
    resource, key = resource_of(job), ObjectKey.of(job)
    await site.wait_for(resource, job)
    await site.client.apply(
        resource,
        new(resource, key.name, key.namespace, status={"phase": phase}),
        manager="their-operator",
        subresource="" if resource == SWEEPS else "status",
    )


async def install(cluster, *resources):
    await crds.install(cluster.client, [*map(_definition_of, resources)])


async def delete_all(fleet, *resources):
    """A later test's dispatcher would see them."""
    for site in fleet.sites:
        for resource in resources:
            for job in await site.list(resource):
                with suppress(NotFound):
                    await site.client.delete(resource, job)


def _definition_of(resource):
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "subresources": {} if resource == SWEEPS else {"status": {}},
        "schema": {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
    }
    spec = {
        "group": resource.group,
        "names": {"kind": resource.kind, "plural": resource.plural},
        "scope": "Namespaced",
        "versions": [version],
    }
    return new(CRDS, f"{resource.plural}.{resource.group}", spec=spec)
