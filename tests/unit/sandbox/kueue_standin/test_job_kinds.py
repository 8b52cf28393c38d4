"""The stand-in reads each kind's spec and status as Kueue does."""

from types import SimpleNamespace

import pytest

from dispatcher.sandbox.kueue_standin.job_kinds import JOB_KINDS
from tests.support.kinds import KINDS

SITE = SimpleNamespace(namespace="default", queue="q")
RULES = {kind.resource: kind for kind in JOB_KINDS}
POD_COUNTS = {
    "jobset": [1, 1],
    "tfjob": [1, 2],
    "pytorchjob": [1, 1],
    "xgboostjob": [1, 2],
    "paddlejob": [2],
    "jaxjob": [2],
    "mpijob": [1, 2],
    "trainjob": [2],
    "appwrapper": [1, 1],
    "rayjob": [1, 1],
    "raycluster": [1, 1],
    "rayservice": [1, 1],
}


def reports(*states):
    return [
        pytest.param(RULES[kind.resource], state, {"status": status}, id=f"{name}-{state}")
        for name, kind in KINDS.items()
        for state, status in kind.statuses.items()
        if kind.resource in RULES and state in states
    ]


@pytest.mark.parametrize(("rules", "state", "job"), reports("running", "suspended"))
def test_a_job_that_has_not_ended_is_active_only_while_it_runs(rules, state, job):
    assert rules.is_active(job) == (state == "running")
    assert rules.outcome(job) is None


@pytest.mark.parametrize(("rules", "state", "job"), reports("succeeded", "failed"))
def test_a_job_that_has_ended_says_how(rules, state, job):
    assert rules.outcome(job).reason == state.title()


def test_a_failed_app_wrapper_has_not_ended_while_its_resources_exist():
    kind = KINDS["appwrapper"]
    failing = {"status": {**kind.statuses["running"], "phase": "Failed"}}
    assert RULES[kind.resource].outcome(failing) is None


@pytest.mark.parametrize("name", POD_COUNTS)
def test_a_sample_has_a_pod_set_for_each_role(name):
    kind = KINDS[name]
    [job] = kind.sample(SITE)
    assert [each["count"] for each in RULES[kind.resource].pod_sets(job)] == POD_COUNTS[name]


def test_a_ray_job_that_is_submitted_by_a_job_needs_a_pod_more():
    [job] = KINDS["rayjob"].sample(SITE)
    job["spec"]["submissionMode"] = "K8sJobMode"
    pod_sets = RULES[KINDS["rayjob"].resource].pod_sets(job)
    assert [each["name"] for each in pod_sets] == ["head", "cpu", "submitter"]
