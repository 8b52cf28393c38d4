"""What a user would write."""

from dispatcher.kueue import api
from dispatcher.sandbox import manifests
from dispatcher.settings.configuration import API_VERSION, KIND


def job(name="a", *, namespace=None, queue="batch", **options):
    result = manifests.job(name, namespace or "", queue, **options)
    result["metadata"]["namespace"] = namespace
    return result


def pod_spec(the_job):
    return the_job["spec"]["template"]["spec"]


def cluster(name, cpu=4, **keys):
    return {"name": name, "quota": {"cpu": cpu, "memory": "64Gi"}, **keys}


def fleet(*clusters):
    return {"apiVersion": API_VERSION, "kind": "SimulatedFleet", "clusters": list(clusters)}


def configuration(**placement):
    return {"apiVersion": API_VERSION, "kind": KIND, "placement": placement}


def tiered(after):
    """Workers that are not labelled site=home open to a job after that long."""
    tiers = {"name": "Tiers", "args": {"tiers": [{"selector": "site=home"}, {"after": after}]}}
    plugins = {"multiPoint": {"enabled": [{"name": "Tiers"}]}}
    return configuration(profiles=[{"plugins": plugins, "pluginConfig": [tiers]}])


def kueue_object(kind, name, **fields):
    api_version = api.WORKLOADS.api_version
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def chosen(results):
    return [result.placement.cluster for result in results]
