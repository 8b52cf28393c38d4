"""Identities with the chart's role on the manager and `join`'s on workers, or with less.

A role's service account is made once a session, so a test pays only for its namespace's Role.
"""

import hashlib
from weakref import WeakKeyDictionary

import orjson

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.permissions import find_plurals, helm_values, worker_rules
from dispatcher.kube.resources import CLUSTER_ROLES, SECRETS, SUBJECT_ACCESS_REVIEWS, ObjectKey
from dispatcher.sandbox.manifests import kubeconfig_secret
from tests.support import chart
from tests.support.waiting import eventually

_BUILT_IN = list(build_registry(Options()))
_accounts = WeakKeyDictionary()


def allowed(rules):
    """Each thing that the rules allow, as in `patch jobs/status.batch`."""
    return {
        f"{verb} {resource}.{group}".rstrip(".")
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


async def grant(fleet, *options, plurals=None, on_workers=True):
    """The manager's kubeconfig for a dispatcher with those options. Workers get their role too."""
    applied = Options.of(options)
    configuration, adapters = applied.configuration, list(build_registry(applied))
    plurals = plurals or await find_plurals(fleet.manager.client, adapters)
    if on_workers:
        await grant_on_workers(fleet, worker_rules(adapters, configuration, plurals))
    return await _grant_on_manager(fleet.manager, _render(adapters, configuration, plurals))


def built_in_worker_rules(*options):
    return worker_rules(_BUILT_IN, Options.of(options).configuration)


async def worker_access(site, rules):
    return site.link.route(await _account(site.cluster, _key_for(rules), rules))


async def grant_on_workers(fleet, rules):
    """A Secret that the test has changed or deleted stays as it is."""
    for site in fleet.workers.values():
        access = await worker_access(site, rules)
        if access == site.access:
            continue
        usual = _secret(fleet, site, site.access.kubeconfig)
        site.access = access
        found = await fleet.manager.find(SECRETS, usual)
        if found and found["data"] == usual["data"]:
            await set_secret(fleet, site, access.kubeconfig)


async def identity(site, *, without=()):
    """A new kubeconfig with the default rules, in all namespaces, but for the named resources."""
    if site.name == "manager":
        by_namespace = chart.own_rules(chart.render(webhook=chart.NO_KEYS))
        rules = [rule for each in by_namespace.values() for rule in each]
    else:
        rules = built_in_worker_rules()
    rules = [
        {**rule, "resources": kept}
        for rule in rules
        if (kept := [each for each in rule["resources"] if each not in without])
    ]
    access = await site.cluster.service_account(ObjectKey(site.namespace, "dispatcher"), rules)
    return site.link.route(access).kubeconfig


async def set_secret(fleet, site, kubeconfig):
    await fleet.manager.apply(_secret(fleet, site, kubeconfig))


async def restrict_workers(fleet, *, without=()):
    for site in fleet.workers.values():
        await set_secret(fleet, site, await identity(site, without=without))


def _secret(fleet, site, kubeconfig):
    return kubeconfig_secret(f"{site.cluster.name}-secret", fleet.secrets_namespace, kubeconfig)


def _render(adapters, configuration, plurals):
    """The rules by namespace. Names of namespaces stay out of the values, to be shared."""
    kinds = helm_values(adapters, plurals)["kinds"]
    has_own = configuration.lease_namespace != configuration.namespace
    estimator = configuration.estimator
    config = {
        "mode": configuration.mode,
        "namespace": "credentials",
        "leaderElection": {
            "leaderElect": configuration.leader_election.leader_elect,
            "resourceNamespace": "lease" if has_own else "",
        },
        "adapters": {"custom": [{"name": each.name} for each in adapters if each.is_declarative]},
        "dependencies": configuration.dependencies.model_dump(),
        "placement": {"dra": configuration.placement.dra},
        "estimator": {"enabled": estimator.enabled, "serviceNamespace": "estimators"},
        "quotaAutomation": configuration.quota_automation,
        "clusterProfile": configuration.cluster_profile.model_dump(mode="json"),
    }
    if configuration.remote_pods.enabled:
        config |= {"remotePods": {"enabled": True}, "origin": configuration.effective_origin}
    webhook = {"enabled": bool(configuration.webhook.bind_address), **chart.NO_KEYS}
    objects = chart.render(kinds=kinds, config=config, webhook=webhook, replicas=1)
    namespaces = {
        "credentials": configuration.namespace,
        "lease": configuration.lease_namespace,
        "estimators": estimator.service_namespace,
    }
    rules = {}
    for namespace, granted in chart.own_rules(objects).items():
        rules.setdefault(namespaces.get(namespace, namespace), []).extend(granted)
    return rules


async def _grant_on_manager(site, rules):
    account = _key_for(*rules.values())
    access = await _account(site.cluster, account, rules.pop(""))
    for namespace, granted in rules.items():
        key = ObjectKey(namespace, account.name)
        if key not in site.roles:
            role = {"apiVersion": CLUSTER_ROLES.api_version, "kind": "Role", "rules": granted}
            await _bind(site.cluster, {**role, "metadata": key._asdict()}, account)
            site.roles.add(key)
    return site.link.route(access).kubeconfig


async def _bind(cluster, role, account):
    """Both objects go with their namespace."""
    binding = {
        "apiVersion": role["apiVersion"],
        "kind": "RoleBinding",
        "metadata": role["metadata"],
        "roleRef": {"kind": "Role", "name": ObjectKey.of(role).name},
        "subjects": [{"kind": "ServiceAccount", **account._asdict()}],
    }
    await cluster.apply(role, binding)
    await wait_until_bound(cluster, role, account)


async def wait_until_bound(cluster, role, account):
    """The server's authorizer learns of a binding through a watch, a moment later."""
    rule = role["rules"][0]
    question = {
        "user": f"system:serviceaccount:{account.namespace}:{account.name}",
        "resourceAttributes": {
            "namespace": ObjectKey.of(role).namespace,
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "verb": rule["verbs"][0],
            "name": rule.get("resourceNames", [""])[0],
        },
    }
    await eventually(
        lambda: cluster.client.create(SUBJECT_ACCESS_REVIEWS, {"spec": question}),
        lambda review: review["status"]["allowed"],
    )


def _key_for(*rules):
    return ObjectKey(
        "default", f"dispatcher-{hashlib.sha256(orjson.dumps(rules)).hexdigest()[:12]}"
    )


async def _account(cluster, key, rules):
    made = _accounts.setdefault(cluster, {})
    if key not in made:
        made.setdefault(key, await cluster.service_account(key, rules))
    return made[key]
