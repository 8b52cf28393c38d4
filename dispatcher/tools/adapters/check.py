"""`dispatcher adapters check`: tries an adapter with its kind's CRD and with sample jobs."""

import pkgutil
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dispatcher.app.adapters import FoundAdapter, find_adapters
from dispatcher.app.options import Options, with_adapters
from dispatcher.jobs.adapter import BadJob, JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.conformance import faults_of, queueing
from dispatcher.jobs.conformance.checks import CHECKS, TIME_TO_LIVE
from dispatcher.jobs.conformance.subject import AdapterUnderTest, Violation
from dispatcher.jobs.crd_checks import check_crd, named, statuses
from dispatcher.jobs.declarative import adapter_for
from dispatcher.jobs.sizing import UnstatedSize, size_of
from dispatcher.kube.client import Client
from dispatcher.kube.crd import CrdVersion, StructuralSchema, UnservedVersion
from dispatcher.kube.errors import AlreadyExists, ApiError
from dispatcher.kube.meta import picked, status_of
from dispatcher.kube.pods import pod_requests
from dispatcher.kube.quantity import readable
from dispatcher.kube.resources import Json
from dispatcher.settings.custom_adapter import CustomAdapter
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.field_paths import spell_path
from dispatcher.settings.shipped_adapters import shipped_names
from dispatcher.telemetry.findings import Finding, FindingStatus, fault, listed, warning
from dispatcher.tools.adapters.files import SampleFile

_CHECKS = ("kind", "hold", "paths", "status-schema", "sample", "copy-schema", "charge")
_STATES = ("running", "succeeded", "failed")
_USERS_METADATA = ("name", "generateName", "namespace", "labels", "annotations")
_INVALID = 422
_WITHOUT = {
    "nodeSelector": "its Pods will not keep to the nodes of their flavor",
    "tolerations": "its Pods cannot run on a flavor's tainted nodes",
    "labels": "the dispatcher will not see its Pods",
}


@dataclass(frozen=True, slots=True)
class ChargedPodSet:
    job: str
    name: str
    count: int
    total: Mapping[str, int]
    """For all of its Pods, in thousandths."""

    def as_json(self) -> Json:
        total = {name: readable(amount) for name, amount in sorted(self.total.items())}
        return {"job": self.job, "podSet": self.name, "count": self.count, "total": total}


@dataclass(frozen=True, slots=True)
class AdapterReport:
    adapter: FoundAdapter
    charges: Sequence[ChargedPodSet]
    findings: Sequence[Finding]

    @property
    def has_faults(self) -> bool:
        return any(each.status is FindingStatus.FAULT for each in self.findings)

    def as_json(self) -> Json:
        findings = [each.as_json() for each in self.findings]
        return {
            "adapter": self.adapter.adapter.name,
            "source": self.adapter.source,
            "charges": [each.as_json() for each in self.charges],
            "findings": [{k: v for k, v in each.items() if k != "cluster"} for each in findings],
        }


def adapter_to_check(options: Options, sample: SampleFile, reference: str | None) -> FoundAdapter:
    """The one that is named, or else the sample's: an enabled one first, and then a shipped one."""
    if reference:
        options = with_adapters(_imported(reference))(Options())
    found = find_adapters(options)
    if not (reference or sample.first_of([each.adapter.resource for each in found])):
        found = list(shipped_adapters())
    kind = sample.first_of([each.adapter.resource for each in found])
    if chosen := next((each for each in found if each.adapter.resource == kind), None):
        return chosen
    kinds = listed(each.kind for each in sample.kinds)
    if reference:
        raise ConfigurationError(f"{reference} is not an adapter for {kinds}")
    raise ConfigurationError(
        f"no adapter is enabled for {kinds}. Give one with --config or --adapter, or draft one "
        "with `dispatcher adapters new`"
    )


def shipped_adapters() -> Iterator[FoundAdapter]:
    for name in shipped_names():
        entry = CustomAdapter.model_validate({"use": name})
        yield FoundAdapter(adapter_for(entry), f"`use: {name}`, which is not turned on")


def _imported(reference: str) -> JobAdapter:
    sys.path.append(str(Path.cwd()))  # an adapter that is being written is seldom installed
    try:
        found = pkgutil.resolve_name(reference)
        adapter = found() if isinstance(found, type) else found
    except Exception as error:
        raise ConfigurationError(f"cannot load adapter {reference}: {error!r}") from error
    if not isinstance(adapter, JobAdapter):
        raise ConfigurationError(f"{reference} is not a JobAdapter. Name one as MODULE:CLASS")
    return adapter


@dataclass(frozen=True, slots=True)
class Trial:
    found: FoundAdapter
    jobs: Sequence[Json]
    statuses: Mapping[str, Json]
    """As the operator writes them: running, succeeded and failed, as far as they are known."""
    skip: Collection[str] = ()

    def report(
        self, crd: CrdVersion | UnservedVersion, dry_runs: Sequence[Finding] = ()
    ) -> AdapterReport:
        adapter = self.found.adapter
        findings = check_crd(adapter, crd)
        if isinstance(crd, UnservedVersion):
            return AdapterReport(self.found, [], findings)
        charges: list[ChargedPodSet] = []
        for job in self.jobs:
            subject = self._subject(crd.schema.stored(job))
            findings += named("sample", _sample(job, crd.schema))
            # No adapter can drop a time to live that only the CRD's default gives.
            skip = self.skip if TIME_TO_LIVE in repr(job) else {*self.skip, "ttl"}
            for name, message in faults_of(subject, skip).items():
                findings += named(name, [fault(message, "")])
            findings += _unless_broken("status-schema", _statuses(subject, crd.schema))
            findings += _unless_broken("copy-schema", _copy(subject, crd.schema))
            findings += _unless_broken("charge", _charge(subject, _name_of(job), into=charges))
        findings += [*_not_given(adapter, self.statuses), *dry_runs]
        reported = {each.check for each in findings}.union(self.skip)
        reported.add("reclaiming")  # it needs a status that no flag gives
        passed = (name for name in (*_CHECKS, *CHECKS) if name not in reported)
        findings += [Finding(FindingStatus.OK, check=name) for name in passed]
        return AdapterReport(self.found, charges, list(dict.fromkeys(findings)))

    async def report_from(self, manager: Client, namespace: str) -> AdapterReport:
        """With the manager's CRD. `namespace` is for the jobs that name none."""
        crd = await manager.discovery.crd_version(self.found.adapter.resource)
        if isinstance(crd, UnservedVersion):
            return self.report(crd)
        dry_runs = [await self._dry_run(manager, crd, job, namespace) for job in self.jobs]
        return self.report(crd, named("dry-run", dry_runs))

    async def _dry_run(
        self, manager: Client, crd: CrdVersion, job: Json, namespace: str
    ) -> Finding:
        """Only a server runs the CRD's validation rules, and its operator's webhooks."""
        metadata = {"namespace": namespace} | picked(job["metadata"], *_USERS_METADATA)
        new = {field: value for field, value in job.items() if field != "status"}
        try:
            held = self._subject(job).ask_for_mapping("held", new | {"metadata": metadata})
            with suppress(AlreadyExists):  # the server tests that last
                await manager.create(crd.resource, held, dry_run=True)
        except (ApiError, Violation) as error:
            if isinstance(error, ApiError) and error.code == _INVALID:
                return fault(f"the manager refuses the sample once it is held: {error}", "")
            return Finding(FindingStatus.NOT_CHECKED, str(error))
        return Finding(FindingStatus.OK)

    def _subject(self, job: Json) -> AdapterUnderTest:
        running, succeeded, failed = map(self.statuses.get, _STATES)
        return AdapterUnderTest(self.found.adapter, job, running, succeeded, failed, reclaimed=None)


def _unless_broken(check: str, findings: Iterator[Finding]) -> list[Finding]:
    try:
        return named(check, findings)
    except Violation:  # the conformance kit says why
        return named(check, [Finding(FindingStatus.NOT_CHECKED, "the adapter fails on the sample")])


def _name_of(job: Json) -> str:
    return str(job["metadata"].get("name") or job["metadata"]["generateName"])


def _sample(job: Json, schema: StructuralSchema) -> Iterator[Finding]:
    if pruned := list(schema.pruned(job)):
        message = f"the server would drop {listed(map(spell_path, pruned))} from the sample"
        yield warning(message, "Correct the sample, or give the CRD that it was written for")
    for path, cause in schema.invalid({k: v for k, v in job.items() if k != "status"}):
        message = f"the server would refuse the sample: {spell_path(path) or 'job'}: {cause}"
        yield fault(message, "Correct the sample")


def _statuses(subject: AdapterUnderTest, schema: StructuralSchema) -> Iterator[Finding]:
    known = filter(None, (*subject.statuses.values(), status_of(subject.sample)))
    if subject.adapter.reports_status and (status := schema.child("status")):
        yield from statuses.check_with(subject.adapter, status, subject.job, known)


def _copy(subject: AdapterUnderTest, schema: StructuralSchema) -> Iterator[Finding]:
    """What the adapter's own changes to a job would lose, or make the server refuse."""
    adapter, copy = subject.adapter, subject.new_copy
    if isinstance(adapter, PodSetsAdapter):
        infos = queueing.pod_set_infos_for(subject.pod_sets_of(subject.job))
        copy = subject.ask_for_mapping("with_pod_set_infos", copy, infos)
        key = "podFields" if adapter.is_declarative else "with_pod_set_infos"
        for field, harm in _WITHOUT.items():
            if not queueing.pod_sets_reached(schema.stored(copy), infos, field):
                yield warning(
                    f"the copy is stored without a worker's {field}, so {harm}",
                    f"If the CRD has a place for that, give it in {key}",
                )
    if pruned := list(schema.pruned(copy)):
        message = f"the server would drop {listed(map(spell_path, pruned))} from the copy"
        yield warning(message, "Add that to the CRD, or keep the adapter from setting it")
    before = set(schema.invalid(subject.submitted))
    for path, cause in (each for each in schema.invalid(copy) if each not in before):
        message = f"the server would refuse the copy: {spell_path(path) or 'job'}: {cause}"
        yield fault(message, "Correct what the adapter sets or drops")


def _charge(
    subject: AdapterUnderTest, name: str, *, into: list[ChargedPodSet]
) -> Iterator[Finding]:
    adapter, job = subject.adapter, subject.job
    pod_sets = subject.ask("pod_sets", job)
    if isinstance(adapter, PodSetsAdapter):
        try:
            pod_sets = size_of(adapter, job).pod_sets
        except BadJob as error:
            report = warning if isinstance(error, UnstatedSize) else fault
            yield report(f"the sample would not be queued: {error}", "")
            return
    elif not pod_sets:
        message = "the dispatcher makes no Workload for this kind, so Kueue or its operator must"
        key = "give the adapter podSets" if adapter.is_declarative else "subclass PodSetsAdapter"
        yield Finding(FindingStatus.NOT_CHECKED, message, f"If neither does, {key}")
        return
    try:
        charges = [_charged(name, each) for each in pod_sets]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        yield fault(f"the requests of {name} cannot be read: {error}", "")
        return
    into += charges
    if not any(each.total for each in charges):
        yield warning(f"{name} requests nothing", "Give its containers requests")


def _charged(job: str, pod_set: Json) -> ChargedPodSet:
    requests, count = pod_requests(pod_set["template"]["spec"]), pod_set["count"]
    total = +Counter({name: amount * count for name, amount in requests.items()})
    return ChargedPodSet(job, pod_set["name"], count, total)


def _not_given(adapter: JobAdapter, given: Mapping[str, Json]) -> Iterator[Finding]:
    """These checks would pass for want of a status to try."""
    needed = {
        "status": ["running"] if adapter.reports_status else [],
        "eviction": ["running"] if adapter.reports_status else [],
        "readiness": ["running"] if isinstance(adapter, PodSetsAdapter) else [],
        "outcome": ["succeeded", "failed"] if adapter.tells_outcome else [],
    }
    missing = [f"--{state}" for state in _STATES if state not in given]
    for name, states in needed.items():
        if not given.keys() >= set(states):
            remedy = f"Give {', '.join(missing)} with a job that the operator has run"
            message = "the statuses that the operator writes are not known"
            yield Finding(FindingStatus.NOT_CHECKED, message, remedy, name)
