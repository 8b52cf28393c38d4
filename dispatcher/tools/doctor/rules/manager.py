"""The manager's CRDs, permissions, AdmissionChecks and webhook."""

from collections.abc import Iterator

from dispatcher.app.permissions import KindInfo, manager_permissions
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import api, keys, names
from dispatcher.kueue.checks import QueueChecks
from dispatcher.telemetry.findings import Finding, fault, listed, warning
from dispatcher.tools.doctor.facts import KUEUE_ON_MANAGER, Facts, Unread, known
from dispatcher.tools.doctor.findings import denials, without_kueue

_UPDATE_THE_CHART = "Upgrade the chart with the values of `dispatcher adapters -o helm-values`"


def crds(facts: Facts) -> Iterator[Finding]:
    served, installation = facts.manager.served, facts.installation
    if missing := [kind for kind in KUEUE_ON_MANAGER if kind not in served]:
        yield without_kueue(missing)
    absent = [
        a
        for a in installation.adapters
        if a.name in installation.chosen and a.resource not in served
    ]
    if absent:
        yield warning(
            f"it does not serve these enabled kinds: {listed(a.resource.kind for a in absent)}",
            "Install their CRDs, or take them out of the setting `adapters`",
        )
    if unknown := installation.absent_adapters:
        raise Unread(
            f"no check covers {listed(unknown)}, for which this machine has no adapter",
            "Install the adapter's package here",
        )


def permissions(facts: Facts) -> Iterator[Finding]:
    holder = f"service account {facts.installation.service_account}"
    remedy = f"{_UPDATE_THE_CHART}, or grant that in its roles"
    configuration, manager = facts.installation.configuration, facts.manager
    needed = manager_permissions(facts.adapters, configuration, manager.plurals)
    return denials(known(manager.denied), needed, holder, remedy)


def routes(facts: Facts) -> Iterator[Finding]:
    routing, configuration = known(facts.manager.routing), facts.installation.configuration
    profiles = [each.scheduler_name for each in configuration.placement.resolved_profiles()]
    if not routing.routes:
        yield fault(
            f"no AdmissionCheck has controllerName {configuration.controller_name}",
            "Run `dispatcher join` with --check NAME, and add that check to a ClusterQueue",
        )
    for name, route in routing.routes.items():
        if route.problem:
            yield fault(
                f"AdmissionCheck {name}: {route.problem}",
                "Correct that on it, or on its MultiKueueConfig",
            )
        if missing := set(route.clusters) - routing.clusters.keys():
            yield fault(
                f"AdmissionCheck {name} leads to {listed(missing)}, with no MultiKueueCluster",
                "Run `dispatcher join` for each, or take it out of the MultiKueueConfig",
            )
        if route.profile and route.profile not in profiles:
            yield fault(
                f"AdmissionCheck {name} names profile {route.profile}, which does not exist",
                f"Add it to placement.profiles, or set annotation {names.PROFILE} to one of: "
                + listed(profiles),
            )


def cluster_queues(facts: Facts) -> Iterator[Finding]:
    routing, queues = known(facts.manager.routing), known(facts.manager.queues)
    controller_name, unused = facts.installation.configuration.controller_name, set(routing.routes)
    for queue in queues.cluster_queues:
        checks = QueueChecks.of(queue, routing.checks.get, controller_name)
        unused -= set(checks.ours)
        yield from (fault(each.cause, each.remedy) for each in checks.faults)
    if unused:
        yield warning(
            f"no ClusterQueue has AdmissionCheck {listed(unused)}",
            "Add it to a ClusterQueue's spec.admissionChecksStrategy",
        )


def dead_workers(facts: Facts) -> Iterator[Finding]:
    for name, cluster in known(facts.manager.routing).clusters.items():
        if keys.is_yes(annotations_of(cluster), names.DEAD):
            yield warning(
                f"{name} is declared dead, and gets no jobs",
                f"Run `dispatcher leave {name}`, or `dispatcher declare-dead --undo {name}`",
            )
        elif problem := keys.why_unreadable(annotations_of(cluster), names.DEAD):
            yield warning(f"on {name}, {problem}", "Correct that on its MultiKueueCluster")


def webhook(facts: Facts) -> Iterator[Finding]:
    registered = (
        hook for each in known(facts.manager.webhooks) for hook in each.get("webhooks", ())
    )
    ours = [hook for hook in registered if hook["name"].endswith(names.PREFIX)]
    if not ours:
        yield fault(
            "it is not registered, so a job is rejected unless it is created held",
            "Install the chart with its webhook on",
        )
        return
    rules = [rule for hook in ours for rule in hook.get("rules", ())]
    lacking = [
        kind.resource.kind
        for kind in (KindInfo.of(each, facts.manager.plurals) for each in facts.adapters)
        for operation in kind.webhook_operations
        if not any(_covers(rule, kind.resource, operation) for rule in rules)
    ]
    if lacking:
        yield fault(f"it lacks rules for {listed(lacking)}", _UPDATE_THE_CHART)
    if not any(_covers(rule, api.WORKLOADS, "CREATE") for rule in rules):
        yield warning(
            "it lacks a rule for Workloads, so a job that requests no resources is not dispatched",
            "Upgrade the chart",
        )


def _covers(rule: Json, kind: Resource, operation: str) -> bool:
    wanted = {
        "operations": operation,
        "apiGroups": kind.group,
        "apiVersions": kind.version,
        "resources": kind.plural,
    }
    return all({value, "*", "*/*"} & set(rule.get(field, ())) for field, value in wanted.items())
