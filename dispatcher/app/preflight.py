"""Checks at start that the manager has what the dispatcher needs, and says what is missing."""

import itertools
import re
from collections.abc import Iterable, Sequence

import anyio
import structlog

from dispatcher.app import permissions
from dispatcher.app.permissions import Grant, KindInfo, Permission, permissions_of, spelled
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.client import Client
from dispatcher.kube.errors import BadCredentials, Forbidden, KubeError, NotFound, Unauthorized
from dispatcher.kube.flowcontrol import Backoff, all_of
from dispatcher.kube.resources import (
    LEASES,
    MUTATING_WEBHOOKS,
    SUBJECT_ACCESS_REVIEWS,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api, names
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

log = structlog.get_logger()

ACCESS_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
)
_RETRY = Backoff(first=0.5, longest=10)
_OLDEST_MANAGER = (1, 32)


async def check_manager(
    client: Client,
    configuration: Configuration,
    grants: Iterable[Grant],
    adapters: Iterable[JobAdapter] = (),
) -> None:
    """Waits for a server that does not answer. Raises if it lacks a required kind or permission."""
    required, adapters = [grant for grant in grants if not grant.feature], list(adapters)
    for failures in itertools.count(1):
        try:
            await _check_version(client)
            await _check_served(client, list(dict.fromkeys(each.resource for each in required)))
            await _check_permissions(client, configuration, required, adapters)
        except (BadCredentials, Unauthorized) as error:
            raise ConfigurationError(
                f"cannot sign in to {client.server}: {error}. Check the kubeconfig's credentials"
            ) from None
        except Forbidden as error:
            raise ConfigurationError(
                f"{client.server} refuses a request that every signed-in user may make: {error}. "
                "Check that the kubeconfig's context has a user with credentials"
            ) from None
        except KubeError as error:
            delay = _RETRY.delay(failures)
            log.warning(
                "Cannot reach the manager; will retry", error=str(error), seconds=round(delay, 1)
            )
            await anyio.sleep(delay)
        else:
            return


async def check_lease_namespace(client: Client, configuration: Configuration) -> None:
    """A dry run tells whether the namespace exists, and needs no permission to read it."""
    namespace = configuration.lease_namespace
    metadata = {"namespace": namespace, "name": configuration.lease_name}
    lease = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata}
    try:
        await client.create(LEASES, lease, dry_run=True)
    except NotFound:
        has_own = configuration.leader_election.resource_namespace
        setting = "leaderElection.resourceNamespace" if has_own else "namespace"
        raise ConfigurationError(
            f"{client.server} has no namespace {namespace}. Create it, or correct the setting "
            f"`{setting}`"
        ) from None
    except KubeError:
        return  # the Lease exists, or else the election will say what is wrong


async def warn_if_no_webhook(client: Client) -> None:
    try:
        configurations = (await client.list(MUTATING_WEBHOOKS)).items
    except KubeError as error:
        log.info("Cannot tell whether the webhook is registered", error=str(error))
        return
    webhooks = (webhook for each in configurations for webhook in each.get("webhooks") or ())
    if not any(webhook["name"].endswith(names.PREFIX) for webhook in webhooks):
        log.warning(
            "The dispatcher's webhook is not registered, so a job is rejected unless it is "
            "created held. The rejection says how"
        )


async def denied(
    client: Client, needed: Iterable[Permission], account: ObjectKey | None = None
) -> list[Permission]:
    """The permissions that a service account lacks, or else that the client itself does."""
    needed = list(needed)
    answers = await all_of(_is_allowed(client, each, account) for each in needed)
    return [each for each, is_allowed in zip(needed, answers, strict=True) if not is_allowed]


async def _check_version(client: Client) -> None:
    try:
        version = (await client.version()).get("gitVersion", "")
    except NotFound:  # a proxy may pass on nothing but the API's groups
        return
    found = re.match(r"v(\d+)\.(\d+)", version)
    if found and (int(found[1]), int(found[2])) < _OLDEST_MANAGER:
        raise ConfigurationError(
            f"{client.server} runs Kubernetes {version}. The manager needs 1.32 or later, where a "
            "Job's spec.managedBy keeps it from running there too. Upgrade it"
        )


async def _check_served(client: Client, resources: Sequence[Resource]) -> None:
    answers = zip(resources, await all_of(map(client.serves, resources)), strict=True)
    if missing := [resource for resource, is_served in answers if not is_served]:
        listed = ", ".join(f"{resource} {resource.version}" for resource in missing)
        is_kueues = any(resource.group == api.GROUP for resource in missing)
        remedy = "Install Kueue v0.19 or later" if is_kueues else "Install what provides it"
        raise ConfigurationError(
            f"{client.server} does not serve {listed}. {remedy} there, or choose another kubeconfig"
        )


async def _check_permissions(
    client: Client,
    configuration: Configuration,
    required: Iterable[Grant],
    adapters: Sequence[JobAdapter],
) -> None:
    """A job kind that is not served needs no permission."""
    answers = await all_of(client.serves(adapter.resource) for adapter in adapters)
    served = list(itertools.compress(adapters, answers))
    plurals = await permissions.find_plurals(client, served)
    needed_by = dict.fromkeys(permissions_of(required), "")
    for adapter in served:
        grants = permissions.job_kind_grants(KindInfo.of(adapter, plurals), configuration)
        for permission in permissions_of(grant for grant in grants if not grant.feature):
            needed_by.setdefault(permission, adapter.name)
    if lacking := await denied(client, needed_by):
        blamed = ", ".join(dict.fromkeys(filter(None, map(needed_by.get, lacking))))
        alternative = f", or leave {blamed} out of adapters.enabled" if blamed else ""
        raise ConfigurationError(
            f"the dispatcher's identity on {client.server} may not: {spelled(lacking)}. "
            f"Grant that in its Role or ClusterRole{alternative}"
        )


async def _is_allowed(client: Client, permission: Permission, account: ObjectKey | None) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = permission._asdict() | {"resource": resource, "subresource": subresource}
    spec: Json = {"resourceAttributes": attributes}
    if account:
        everyone = "system:serviceaccounts"
        spec["user"] = f"system:serviceaccount:{account.namespace}:{account.name}"
        spec["groups"] = [everyone, f"{everyone}:{account.namespace}", "system:authenticated"]
    kind = SUBJECT_ACCESS_REVIEWS if account else ACCESS_REVIEWS
    review = {"apiVersion": kind.api_version, "kind": kind.kind, "spec": spec}
    return bool((await client.create(kind, review)).get("status", {}).get("allowed"))
