"""Identities with the roles that the project ships, or with less."""

from pathlib import Path

import yaml

from dispatcher.kube.resources import Key
from dispatcher.sandbox.manifests import kubeconfig_secret

MANIFESTS = Path(__file__).parents[2] / "config" / "manifests"


def documents(name):
    return list(yaml.safe_load_all((MANIFESTS / name).read_text()))


async def identity(site, role, *, without=()):
    """A kubeconfig for the site, through its link. `without` names resources to leave out."""
    rules = [
        {**rule, "resources": kept}
        for document in documents(role)
        for rule in document["rules"]
        if (kept := [each for each in rule["resources"] if each not in without])
    ]
    access = await site.cluster.service_account(Key(site.namespace, "dispatcher"), rules)
    return site.link.route(access).kubeconfig


async def set_secret(fleet, site, kubeconfig):
    name = f"{site.cluster.name}-secret"
    await fleet.manager.apply(kubeconfig_secret(name, fleet.secrets_namespace, kubeconfig))


async def restrict_workers(fleet, *, without=()):
    for site in fleet.workers.values():
        await set_secret(fleet, site, await identity(site, "worker-role.yaml", without=without))
