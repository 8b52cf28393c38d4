"""The stand-in reads each operator's status as Kueue does."""

import pytest

from dispatcher.sandbox.kueue_standin.job_kinds import JOB_KINDS
from tests.support.kinds import KINDS

RULES = {kind.resource: kind for kind in JOB_KINDS}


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
