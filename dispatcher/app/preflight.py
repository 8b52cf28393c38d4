"""Checks at start that the manager has what we need, so that a lack is one clear message."""

import asyncio
import itertools
import re
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, replace

import anyio
import structlog

from dispatcher.kube.client import Client
from dispatcher.kube.errors import BadCredentials, Forbidden, KubeError, NotFound, Unauthorized
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import LEASES, MUTATING_WEBHOOKS, Resource
from dispatcher.kueue import api, names
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

log = structlog.get_logger()

ACCESS_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
)
_RETRY = Backoff(first=0.5, longest=10)
_OLDEST_MANAGER = (1, 32)


@dataclass(frozen=True, slots=True)
class Need:
    resource: Resource
    verbs: tuple[str, ...]
    subresource: str = ""
    namespace: str = ""
    adapter: str = ""
    """The adapter whose kind this is. A kind that is not served needs no permission."""

    @classmethod
    def to_watch(cls, informer: Informer, *, adapter: str = "") -> "Need":
        verbs = ("get", "list", "watch")
        return cls(informer.resource, verbs, "", informer.scope.namespace, adapter)

    def __str__(self) -> str:
        what = "/".join(filter(None, (str(self.resource), self.subresource)))
        where = f" in namespace {self.namespace}" if self.namespace else ""
        return f"{', '.join(self.verbs)} {what}{where}"


async def check_manager(client: Client, needs: Iterable[Need]) -> None:
    """Waits for a server that does not answer. Raises if it answers and lacks something."""
    needs = list(dict.fromkeys(needs))
    for failures in itertools.count(1):
        try:
            await _check_version(client)
            await _check_permissions(client, await _served(client, needs))
        except (BadCredentials, Unauthorized) as error:
            raise ConfigurationError(
                f"cannot sign in to {client.server}: {error}. Check the kubeconfig's credentials"
            ) from None
        except Forbidden as error:
            raise ConfigurationError(
                f"{client.server} refuses what any user who has signed in may ask: {error}. "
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
    """A dry run tells whether it exists, with no permission to read namespaces."""
    namespace = configuration.lease_namespace
    metadata = {"namespace": namespace, "name": configuration.lease_name}
    lease = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata}
    try:
        await client.create(LEASES, lease, dry_run=True)
    except NotFound:
        is_set_apart = configuration.leader_election.resource_namespace
        setting = "leaderElection.resourceNamespace" if is_set_apart else "namespace"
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
            "The dispatcher's webhook is not registered, so a job is rejected unless it sets "
            f"managedBy: {api.MULTIKUEUE} itself"
        )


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


async def _served(client: Client, needs: list[Need]) -> list[Need]:
    """The needs that apply to this server, each with its resource's plural."""
    resources = list(dict.fromkeys(need.resource for need in needs))
    is_served = dict(zip(resources, await _ask_all(map(client.serves, resources)), strict=True))
    required = dict.fromkeys(need.resource for need in needs if not need.adapter)
    if missing := [resource for resource in required if not is_served[resource]]:
        listed = ", ".join(f"{resource} {resource.version}" for resource in missing)
        is_kueues = any(resource.group == api.GROUP for resource in missing)
        remedy = "Install Kueue v0.19 or later" if is_kueues else "Install what provides it"
        raise ConfigurationError(
            f"{client.server} does not serve {listed}. {remedy} there, or choose another kubeconfig"
        )
    return [
        replace(need, resource=await client.resolve(need.resource))
        for need in needs
        if is_served[need.resource]
    ]


async def _check_permissions(client: Client, needs: list[Need]) -> None:
    questions = [(need, verb) for need in needs for verb in need.verbs]
    answers = await _ask_all(_may(client, need, verb) for need, verb in questions)
    denied: dict[Need, tuple[str, ...]] = {}
    for (need, verb), is_allowed in zip(questions, answers, strict=True):
        if not is_allowed:
            denied[need] = (*denied.get(need, ()), verb)
    if not denied:
        return
    lacking = "; ".join(str(replace(need, verbs=verbs)) for need, verbs in denied.items())
    adapters = ", ".join(dict.fromkeys(need.adapter for need in denied if need.adapter))
    alternative = f", or leave {adapters} out of adapters.enabled" if adapters else ""
    raise ConfigurationError(
        f"the dispatcher's identity on {client.server} may not: {lacking}. "
        f"Grant that in its Role or ClusterRole{alternative}"
    )


async def _ask_all(questions: Iterable[Awaitable[bool]]) -> list[bool]:
    """Concurrently. Unlike a task group, it raises the first failure as it is."""
    answers = []
    for answer in await asyncio.gather(*questions, return_exceptions=True):
        if isinstance(answer, BaseException):
            raise answer
        answers.append(answer)
    return answers


async def _may(client: Client, need: Need, verb: str) -> bool:
    attributes = {
        "verb": verb,
        "group": need.resource.group,
        "resource": need.resource.plural,
        "subresource": need.subresource,
        "namespace": need.namespace,
    }
    kind = {"apiVersion": ACCESS_REVIEWS.api_version, "kind": ACCESS_REVIEWS.kind}
    review = await client.create(
        ACCESS_REVIEWS, {**kind, "spec": {"resourceAttributes": attributes}}
    )
    return bool(review["status"]["allowed"])
