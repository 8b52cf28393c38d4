"""Each promise that the kit checks, broken in turn."""

import itertools
import re
from datetime import date

import pytest

from dispatcher import Autoscaler, ConfigurationError, JobAdapter, Outcome, Resource, check_adapter
from dispatcher.jobs.conformance.checks import CHECKS
from dispatcher.kube.meta import status_of, timestamp
from dispatcher_adapters import BatchJob, JobSet, LeaderWorkerSet
from tests.unit.jobs import test_conformance_queueing
from tests.unit.jobs.samples import SAMPLES, conditions, sample_of

SOUND, JOB = sample_of("JobSet")
STATUSES = SAMPLES["JobSet"][1]
COUNTER = itertools.count()


def copying(**spec):
    return lambda job: SOUND.copy_of(job) | {"spec": SOUND.copy_of(job)["spec"] | spec}


def stopping(change):
    def status_without_copy(job):
        idle = SOUND.status_without_copy(job)
        return change(idle) if idle and not SOUND.outcome(job) else idle

    return status_without_copy


def holding_again(job):
    return SOUND.held(job) | {"times": job.get("times", 0) + 1}


def forwarding_elsewhere(job, copy):
    is_behind = job["spec"]["replicatedJobs"] != copy["spec"]["replicatedJobs"]
    return {"spec": {"jobs": []}} if is_behind else None


def ending_with_a_bool(job):
    return SOUND.outcome(job) and True


def reporting_once_started(job, copy):
    return {} if job["spec"]["suspend"] else status_of(copy)


class Restless(Autoscaler):
    target = SOUND.resource

    def is_enabled(self, job):
        return True

    def target_name(self, copy):
        return copy["metadata"]["name"]

    def counts(self, target):
        return {}

    def annotations_to_charge(self, job, target):
        return {"revision": str(target["metadata"]["generation"])}


def autoscaler(**methods):
    return type("Flawed", (Restless,), methods)()


FLAWS = [
    ("autoscaling: autoscaler.annotations_to_charge changes", "autoscaler", Restless()),
    ("autoscaling: autoscaler.target_name", "autoscaler", autoscaler(target_name=lambda *_: None)),
    (
        "autoscaling: copy_of must keep the autoscaler enabled",
        "autoscaler",
        autoscaler(is_enabled=lambda _, job: "managedBy" in job["spec"]),
    ),
    ("identity: set `name`", "name", ""),
    ("identity: set `resource`", "resource", "jobsets"),
    ("identity: `resource` is for", "resource", Resource("a", "v1", "B", "bs")),
    ("holding: why_not_held refuses", "held", lambda job: job),
    ("holding: held changes a job that is held", "held", holding_again),
    ("holding: held must return a dict", "held", lambda job: None),
    ("holding: held changes its argument", "held", lambda job: job.update(SOUND.held(job))),
    ("pods: pod_specs must return a list of pod specs", "pod_specs", lambda job: [job]),
    ("pods: pod_specs finds no pod", "pod_specs", lambda job: []),
    ("pods: needs must return a set", "needs", lambda job: {("Volume", "data")}),
    ("pods: pod_sets must return None, or", "pod_sets", lambda job: [{"name": "a"}]),
    ("copy: copy_of must keep metadata", "copy_of", lambda j: SOUND.copy_of(j) | {"metadata": {}}),
    ("copy: why_not_held accepts the copy", "why_not_held", lambda job, names: None),
    ("copy: copy_of changes the containers", "copy_of", copying(replicatedJobs=[])),
    ("copy: copy_of must return plain JSON", "copy_of", copying(tags={"a"})),
    ("copy: copy_of gives two answers", "copy_of", lambda job: job | {"n": next(COUNTER)}),
    ("suspension: copy_of must set `suspend`", "copy_of", copying(suspend=False)),
    ("ttl: copy_of must drop", "copy_of", copying(ttlSecondsAfterFinished=0)),
    ("outcome: outcome raises KeyError('status')", "outcome", lambda job: job["status"]),
    ("outcome: outcome says that a new job ended", "outcome", lambda job: Outcome(True)),
    ("outcome: outcome must be Outcome(True)", "outcome", lambda job: None),
    ("outcome: outcome must return an Outcome or None", "outcome", ending_with_a_bool),
    ("status: status_from makes up a status", "status_from", lambda job, copy: {"a": 1}),
    ("status: status_from brings nothing back", "status_from", lambda job, copy: {}),
    (
        "status: status_from does not settle",
        "status_from",
        lambda job, copy: status_of(copy) and {"before": status_of(job)},
    ),
    ("status: status_from loses the result", "status_from", reporting_once_started),
    ("eviction: status_without_copy must return {}", "status_without_copy", lambda job: {"a": 1}),
    ("eviction: status_without_copy changes the status", "status_without_copy", lambda job: {}),
    ("eviction: status_without_copy leaves the status", "status_without_copy", status_of),
    (
        "eviction: status_without_copy makes a running job look ended",
        "status_without_copy",
        stopping(lambda idle: {"conditions": [{"type": "Failed", "status": "True"}]}),
    ),
    (
        "eviction: status_without_copy changes its own answer",
        "status_without_copy",
        stopping(lambda idle: idle | {"restarts": idle.get("restarts", 0) + 1}),
    ),
    (
        "eviction: status_without_copy makes up a time stamp",
        "status_without_copy",
        stopping(lambda idle: idle | {"stoppedAt": timestamp()}),
    ),
    (
        "eviction: status_without_copy returns None",
        "status_without_copy",
        stopping(lambda idle: idle | {"restarts": None}),
    ),
    ("reclaiming: status_from lowers", "status_from", lambda job, copy: status_of(copy)),
    ("edits: edits_to_forward has", "edits_to_forward", lambda job, copy: {"spec": {}}),
    ("edits: edits_to_forward is not content", "edits_to_forward", forwarding_elsewhere),
    ("resizing: resize has", "resize", lambda job, copy, counts: {"spec": {}}),
    (
        "resizing: resize is not content",
        "resize",
        lambda job, copy, counts: {"spec": {}} if counts["main"] < 6 else None,
    ),
]


def flawed(member, value):
    return type("Flawed", (JobSet,), {member: staticmethod(value) if callable(value) else value})()


@pytest.mark.parametrize(("message", "member", "value"), FLAWS, ids=[flaw[0] for flaw in FLAWS])
def test_a_flaw_is_named_with_its_check(message, member, value):
    with pytest.raises(AssertionError, match=re.escape(f"\n  {message}")):
        check_adapter(flawed(member, value), JOB, **STATUSES)


def test_a_capability_that_is_used_and_denied_is_named():
    with pytest.raises(AssertionError, match="resize has a patch, so `resizes` must be true"):
        check_adapter(
            type("Fixed", (BatchJob,), {"resizes": False})(),
            sample_of("BatchJob", parallelism=4)[1],
        )
    with pytest.raises(AssertionError, match="set `forwarded_fields` or `forwards_other_edits`"):
        check_adapter(
            type("Frozen", (LeaderWorkerSet,), {"forwarded_fields": ()})(),
            sample_of("LeaderWorkerSet")[1],
        )


def test_every_check_is_shown_to_fail():
    flaws = *FLAWS, *test_conformance_queueing.FLAWS

    assert {message.split(":")[0] for message, *_ in flaws} == CHECKS.keys()


def test_all_faults_are_listed_at_once_less_those_skipped():
    adapter = flawed("copy_of", copying(suspend=False, ttlSecondsAfterFinished=0))

    with pytest.raises(AssertionError, match=r"\n  suspension: .*\n  ttl: "):
        check_adapter(adapter, JOB)
    check_adapter(adapter, JOB, skip=["suspension", "ttl"])


def test_an_adapter_may_leave_the_outcome_to_the_workload():
    adapter = type("Silent", (JobSet,), {"outcome": JobAdapter.outcome})()

    check_adapter(adapter, JOB, succeeded=conditions("Completed"))


def test_so_may_an_entry_which_goes_by_its_name():
    entry = {"name": "JobSet.v1alpha2.jobset.x-k8s.io"}
    options = {"succeeded": conditions("Completed"), "skip": ["suspension", "ttl"]}

    check_adapter(entry, JOB, **options)
    with pytest.raises(AssertionError, match=rf"^{entry['name']} does not conform:\n  outcome: "):
        check_adapter(entry | {"succeededWhen": {"condition": "Done"}}, JOB, **options)


@pytest.mark.parametrize(
    ("adapter", "options", "error", "message"),
    [
        (JobSet, {}, TypeError, "an instance of JobAdapter"),
        (SOUND, {"skip": ["tll"]}, ValueError, "did you mean ttl"),
        (SOUND, {"skip": "ttl"}, TypeError, "skip takes a list"),
        (SOUND, {"sample": "sample.yaml"}, TypeError, "`sample` must be a dict, not str"),
        (SOUND, {"running": {"since": date.min}}, TypeError, "`running` must be plain JSON"),
        ({"name": "JobSet"}, {}, ConfigurationError, "must be Kind.version.group"),
    ],
)
def test_a_bad_call_names_its_cause(adapter, options, error, message):
    with pytest.raises(error, match=message):
        check_adapter(adapter, **{"sample": JOB, **options})
