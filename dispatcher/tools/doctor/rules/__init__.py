"""From facts to findings, with no I/O and no clock.

A rule yields what is wrong. Its check is OK only if it ran to its end and yielded nothing: a rule
that meets an `Unread` fact is reported as not checked.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.meta import annotations_of, is_terminating
from dispatcher.kueue import names
from dispatcher.telemetry.findings import Finding, FindingStatus
from dispatcher.tools.doctor.facts import Facts, Unread
from dispatcher.tools.doctor.findings import DoctorReport
from dispatcher.tools.doctor.rules import (
    controllers,
    fences,
    jobs,
    kinds,
    manager,
    remote_pods,
    workers,
)

_Rules: TypeAlias = dict[str, list[Callable[[Facts], Iterable[Finding]]]]
"""By the name of their check."""


def diagnose(facts: Facts, *, back_to_multikueue: bool = False) -> DoctorReport:
    on_manager = _manager_rules(facts, back_to_multikueue=back_to_multikueue)
    on_worker = {
        "connection": [workers.connection, workers.reported_state],
        "crds": [workers.crds, kinds.crds_on_worker],
        "permissions": [workers.permissions],
        "queues": [workers.queues, workers.annotations, workers.prices, kinds.default_queues],
    }
    if facts.installation.configuration.estimator.enabled:
        on_worker["estimator"] = [workers.estimator]
    findings: list[Finding] = []
    for check, rules in on_manager.items():
        findings += _check("", check, (partial(rule, facts) for rule in rules))
    if isinstance(routing := facts.manager.routing, Unread):
        findings.append(Finding(FindingStatus.NOT_CHECKED, str(routing), routing.remedy, "workers"))
    for name in sorted(facts.workers):
        for check, worker_rules in on_worker.items():
            findings += _check(name, check, (partial(rule, facts, name) for rule in worker_rules))
    for name, cluster in () if isinstance(routing, Unread) else sorted(routing.clusters.items()):
        if is_terminating(cluster):
            findings += _check(name, "deletion", [partial(workers.deletion, facts, name)])
        if names.DRAIN_DEADLINE in annotations_of(cluster):
            findings += _check(name, "cordon", [partial(workers.drain, facts, name)])
    return DoctorReport(facts.installation.source, findings)


def _manager_rules(facts: Facts, *, back_to_multikueue: bool) -> _Rules:
    on_manager: _Rules = {
        "crds": [manager.crds, kinds.crds_on_manager],
        "permissions": [manager.permissions],
        "admission-checks": [manager.routes, manager.cluster_queues],
        "annotations": [jobs.annotations, jobs.misplaced_annotations, manager.dead_workers],
        "controllers": [
            controllers.leader,
            controllers.multikueue,
            controllers.preemption,
            controllers.other_writers,
            controllers.other_leases,
            controllers.other_installations,
            kinds.operators,
            kinds.integrations,
        ],
    }
    if fences.may_exist(facts):
        on_manager["fences"] = [fences.selectors, fences.jobs_outside]
    if any(isinstance(each, PodSetsAdapter) for each in facts.installation.adapters):
        on_manager["sizes"] = [jobs.sizes]
    if facts.installation.mirrors:
        on_manager["webhook"] = [manager.webhook]
        on_manager["drain"] = [jobs.ungated, jobs.without_adapter]
        on_manager["drain"] += [jobs.gated, jobs.queued_by_us] if back_to_multikueue else []
    if facts.installation.configuration.remote_pods.enabled:
        on_manager["remote-pods"] = [remote_pods.nodes, remote_pods.policies, remote_pods.endpoint]
    elif any(remote_pods.leftovers(facts)):
        on_manager["remote-pods"] = [remote_pods.leftovers]
    return on_manager


def _check(
    cluster: str, check: str, rules: Iterable[Callable[[], Iterable[Finding]]]
) -> list[Finding]:
    findings = dict.fromkeys(finding for rule in rules for finding in _outcome(rule))
    return [
        replace(each, cluster=cluster, check=check)
        for each in findings or [Finding(FindingStatus.OK)]
    ]


def _outcome(rule: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from rule()
    except Unread as unread:
        yield Finding(FindingStatus.NOT_CHECKED, str(unread), unread.remedy)
