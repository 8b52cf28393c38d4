"""Each check needs exactly one controller. Nothing records that, so these rules look for signs."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.rest import USER_AGENT
from dispatcher.kueue import api
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.findings import Finding, fault, listed, warning
from dispatcher.tools.doctor.facts import Facts, Unread, known

_CLOCK_SKEW = timedelta(seconds=30)
_RECENTLY = timedelta(minutes=5)
_KUEUES_DISPATCHERS = (
    "",
    f"{api.MULTIKUEUE}-dispatcher-all-at-once",
    f"{api.MULTIKUEUE}-dispatcher-incremental",
)
_KEEP_ONE = "Stop one of them, or give it a controllerName and AdmissionChecks of its own"


def is_leading(facts: Facts) -> bool | None:
    """Whether a replica of our dispatcher holds the Lease. None if that is not known."""
    lease = facts.manager.lease
    if (
        isinstance(lease, Unread)
        or not facts.installation.configuration.leader_election.leader_elect
    ):
        return None
    return _has_holder(lease, facts.now)


def leader(facts: Facts) -> Iterator[Finding]:
    own = _lease_of(facts.installation.configuration)
    if own and not _has_holder(known(facts.manager.lease), facts.now):
        yield warning(
            f"no replica holds Lease {own}, so this dispatcher is not dispatching",
            "Start it, without --webhook-only. If it was started, its log says what it lacks",
        )


def multikueue(facts: Facts) -> Iterator[Finding]:
    installation = facts.installation
    if installation.mirrors and installation.configuration.has_own_name:
        return
    kueue = known(facts.manager.kueue)
    where = f"in ConfigMap {kueue.config_map}, and restart Kueue"
    if installation.mirrors and kueue.runs_multikueue:
        remedy = (
            f"Set featureGates.MultiKueue to false {where}. From Kueue v0.20, set "
            "MultiKueueReuseClientConnectionConfigForWorkers to false too. See docs/migrating.md"
        )
        if is_leading(facts) is False:
            yield warning("Kueue's MultiKueue is on, so the dispatcher must not start yet", remedy)
        else:
            yield fault("Kueue's MultiKueue is on, and claims the dispatcher's checks too", remedy)
    elif not installation.mirrors and not kueue.runs_multikueue:
        yield fault(
            "Kueue's MultiKueue is off, and in Nominate mode nothing else mirrors jobs",
            f"Set featureGates.MultiKueue to true {where}",
        )
    elif not installation.mirrors and kueue.dispatcher_name in _KUEUES_DISPATCHERS:
        yield fault(
            "Kueue nominates workers itself, and so does the dispatcher",
            f"Set multiKueue.dispatcherName to a name of your own {where}",
        )


def preemption(facts: Facts) -> Iterator[Finding]:
    """Only while MultiKueue runs, which is when a migration is being prepared."""
    if not facts.installation.mirrors or facts.installation.configuration.orchestrated_preemption:
        return
    kueue = known(facts.manager.kueue)
    if kueue.runs_multikueue and kueue.orchestrates_preemption:
        yield warning(
            "MultiKueue lets one worker at a time preempt for a job, and the dispatcher would not",
            "Remove orchestratedPreemption: false from the dispatcher's settings",
        )


def other_writers(facts: Facts) -> Iterator[Finding]:
    """Only recent writes during our leader's term count. Older ones may have been dealt with."""
    if not (facts.installation.mirrors and is_leading(facts)):
        return
    routing, lease = known(facts.manager.routing), known(facts.manager.lease) or {}
    since = facts.now - _RECENTLY
    if acquired := lease["spec"].get("acquireTime"):
        since = max(since, datetime.fromisoformat(acquired))
    for name in routing.routes:
        for entry in routing.checks[name]["metadata"].get("managedFields", ()):
            is_foreign = entry.get("subresource") == "status" and entry["manager"] != USER_AGENT
            if is_foreign and "time" in entry and datetime.fromisoformat(entry["time"]) > since:
                yield fault(
                    f"{entry['manager']} wrote the status of AdmissionCheck {name} at "
                    f"{entry['time']}, while the dispatcher was leading",
                    "Stop that controller. If it is Kueue, turn its gate MultiKueue off",
                )


def other_leases(facts: Facts) -> Iterator[Finding]:
    configuration = facts.installation.configuration
    leases = known(facts.manager.similar_leases)
    others = {ObjectKey.of(each): each for each in leases if _has_holder(each, facts.now)}
    others.pop(ObjectKey(configuration.lease_namespace, configuration.lease_name), None)
    for key, lease in others.items():
        message = (
            f"another dispatcher, {lease['spec']['holderIdentity']}, holds Lease {key} "
            f"for controllerName {configuration.controller_name}"
        )
        if is_leading(facts) is False and len(others) == 1:
            yield warning(message, "If that is the one to check, give its settings with --config")
        else:
            yield fault(message, _KEEP_ONE)


def other_installations(facts: Facts) -> Iterator[Finding]:
    """Installations that share a Lease do not clash, since only one of them leads."""
    name = facts.installation.configuration.controller_name
    installed = known(facts.installation.installed)
    leases = {
        key: _lease_of(each) for key, each in installed.items() if each.controller_name == name
    }
    if len({lease or key for key, lease in leases.items()}) > 1:
        yield fault(f"installations {listed(leases)} all have controllerName {name}", _KEEP_ONE)


def _lease_of(configuration: Configuration) -> ObjectKey | None:
    key = ObjectKey(configuration.lease_namespace, configuration.lease_name)
    return key if configuration.leader_election.leader_elect else None


def _has_holder(lease: Json | None, now: datetime) -> bool:
    spec = (lease or {}).get("spec") or {}
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return False
    duration = timedelta(seconds=spec.get("leaseDurationSeconds") or 0)
    return now < datetime.fromisoformat(spec["renewTime"]) + duration + _CLOCK_SKEW
