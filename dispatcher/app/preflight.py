"""Checks at start that the manager has what we need, so that a lack is one clear message."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import anyio
import structlog

from dispatcher.kube.backoff import Backoff
from dispatcher.kube.client import Client
from dispatcher.kube.errors import BadCredentials, KubeError, Unauthorized
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import Resource
from dispatcher.kueue import api, names
from dispatcher.settings.errors import ConfigurationError

log = structlog.get_logger()

ACCESS_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
)
WEBHOOK_CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io",
    "v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
)
_RETRY = Backoff(first=0.5, longest=10)


@dataclass(frozen=True, slots=True)
class Need:
    resource: Resource
    verbs: tuple[str, ...]
    subresource: str = ""
    namespace: str = ""
    may_be_absent: bool = False

    @classmethod
    def to_watch(cls, informer: Informer, *, may_be_absent: bool = False) -> "Need":
        verbs = ("get", "list", "watch")
        return cls(informer.resource, verbs, "", informer.scope.namespace, may_be_absent)

    def __str__(self) -> str:
        what = "/".join(filter(None, (str(self.resource), self.subresource)))
        where = f" in namespace {self.namespace}" if self.namespace else ""
        return f"{', '.join(self.verbs)} {what}{where}"


async def check_manager(client: Client, needs: Iterable[Need]) -> None:
    """Waits for a server that does not answer. Raises if it answers and lacks something."""
    needs = list(dict.fromkeys(needs))
    for failures in itertools.count(1):
        try:
            await _check_resources(client, needs)
            await _check_permissions(client, needs)
        except (BadCredentials, Unauthorized) as error:
            raise ConfigurationError(
                f"cannot sign in to {client.server}: {error}. Check the kubeconfig's credentials"
            ) from None
        except KubeError as error:
            delay = _RETRY.delay(failures)
            log.warning(
                "Cannot reach the manager; will retry", error=str(error), seconds=round(delay, 1)
            )
            await anyio.sleep(delay)
        else:
            return


async def warn_if_no_webhook(client: Client) -> None:
    try:
        configurations = (await client.list(WEBHOOK_CONFIGURATIONS)).items
    except KubeError as error:
        log.info("Cannot tell whether the webhook is registered", error=str(error))
        return
    webhooks = (webhook for each in configurations for webhook in each.get("webhooks") or ())
    if not any(webhook["name"].endswith(names.PREFIX) for webhook in webhooks):
        log.warning(
            "The dispatcher's webhook is not registered, so a job is rejected unless it sets "
            f"managedBy: {api.MULTIKUEUE} itself"
        )


async def _check_resources(client: Client, needs: list[Need]) -> None:
    resources = dict.fromkeys(need.resource for need in needs if not need.may_be_absent)
    missing = [resource for resource in resources if not await client.serves(resource)]
    if not missing:
        return
    listed = ", ".join(f"{resource} {resource.version}" for resource in missing)
    is_kueues = any(resource.group == api.GROUP for resource in missing)
    remedy = "Install Kueue v0.19 or later" if is_kueues else "Install what provides it"
    raise ConfigurationError(
        f"{client.server} does not serve {listed}. {remedy} there, or choose another kubeconfig"
    )


async def _check_permissions(client: Client, needs: list[Need]) -> None:
    lacking = []
    for need in needs:
        verbs = tuple([verb for verb in need.verbs if not await _may(client, need, verb)])
        if verbs:
            lacking.append(Need(need.resource, verbs, need.subresource, need.namespace))
    if lacking:
        raise ConfigurationError(
            f"the dispatcher's identity on {client.server} may not: "
            f"{'; '.join(map(str, lacking))}. Grant that in its Role or ClusterRole"
        )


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
