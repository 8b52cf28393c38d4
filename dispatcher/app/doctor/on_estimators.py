"""Whether the workers' estimators answer."""

from collections.abc import Collection

from dispatcher.app.doctor.facts import Fact, Patient, Unread
from dispatcher.app.doctor.questions import Questioner, all_of
from dispatcher.estimator.client import Estimators
from dispatcher.estimator.discovery import is_external, service_key
from dispatcher.estimator.errors import NoEstimate, NotReached
from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Scope
from dispatcher.kube.resources import SERVICES, Key, Resource
from dispatcher.placement.pods import PodSet
from dispatcher.settings.errors import ConfigurationError

ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices")
_ANY_POD = PodSet("main", 1, {})


async def examine_estimators(
    ask: Questioner, patient: Patient, clusters: Collection[str]
) -> dict[str, Fact[str]]:
    """By cluster, what is wrong with its estimator. That is empty if it answers."""
    settings, services = patient.configuration.estimator, Cache()
    listing = await ask.listing(SERVICES, Scope(settings.service_namespace))
    if isinstance(listing, Unread):
        return dict.fromkeys(clusters, listing)
    for service in listing:
        services.record(service)

    async def examine(cluster: str, estimators: Fact[Estimators]) -> Fact[str]:
        key = service_key(settings, cluster)
        if key not in services:
            return f"the manager has no Service {key}"
        is_inside = not is_external(services[key])
        if is_inside and await _has_no_ready_pod(ask, key):
            return f"Service {key} has no ready endpoint"
        if isinstance(estimators, Unread):
            return estimators
        try:
            await estimators.replicas(cluster, "default", _ANY_POD)
        except NoEstimate as error:
            cause = f"{error.cause}: {error.detail}" if error.detail else error.cause
            if is_inside and isinstance(error, NotReached):
                return Unread(f"from this machine, {cause}", "Run this in the manager's network")
            return cause
        return ""

    if isinstance(client := _client(patient, services), Unread):
        findings = await all_of(examine(each, client) for each in clusters)
    else:
        async with client:
            findings = await all_of(examine(each, client) for each in clusters)
    return dict(zip(clusters, findings, strict=True))


def _client(patient: Patient, services: Cache) -> Fact[Estimators]:
    settings = patient.configuration.estimator
    # Settings that came from a cluster must not choose a file to read here.
    if settings.files and not patient.is_trusted:
        return Unread(
            "the estimators' TLS files are read only with --config",
            "Run this with --config, where those files are",
        )
    try:
        return Estimators(settings, services, logs_faults=False)
    except ConfigurationError as error:
        return Unread(f"on this machine, {error}", "Run this where that file is")


async def _has_no_ready_pod(ask: Questioner, service: Key) -> bool:
    scope = Scope(service.namespace, labels=f"kubernetes.io/service-name={service.name}")
    slices = await ask.listing(ENDPOINT_SLICES, scope)
    return not isinstance(slices, Unread) and not any(
        endpoint.get("conditions", {}).get("ready", True)
        for each in slices
        for endpoint in each.get("endpoints") or ()
    )
