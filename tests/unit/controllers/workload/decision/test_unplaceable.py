"""Giving the manager's quota back, and mirrors that must not be claimed."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.nomination import decide_nominations
from dispatcher.controllers.workload.decision.plan import AvoidWorker, Evict, Plan
from dispatcher.kube.meta import merged
from dispatcher.kueue import backoff
from dispatcher.kueue import names as keys
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Prospect
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, on, seen, worker_actions
from tests.unit.placement.driver import ROOMY, Driver
from tests.unit.placement.objects import job

MODES = pytest.mark.parametrize("decider", [decide, decide_nominations])
NOWHERE, SOMEWHERE = (s.proposing(prospect=p) for p in (Prospect.NOWHERE, Prospect.SOMEWHERE))
MISSPELT = o.with_metadata(s.NEW_JOB, annotations={keys.ON_WORKER_LOST: "wait"})


def written(workload, write, *arguments):
    view = Workload(o.with_metadata(workload, resourceVersion="1"))
    return merged(workload, {"status": write(view, o.CHECK, "why", *arguments).body["status"]})


EVICTED = written(s.RESERVED, backoff.evict, 3600)


@MODES
@pytest.mark.parametrize(
    ("prospect", "seconds"), [(Prospect.NOWHERE, 3600), (Prospect.NOWHERE_FOR_NOW, 60)]
)
def test_a_job_that_fits_nowhere_is_evicted_with_the_cause(decider, prospect, seconds):
    [step] = decider(
        seen(s.RESERVED, proposal=s.proposing(why="too large", prospect=prospect))
    ).steps

    assert step == Evict(step.message, seconds)
    assert step.message.startswith("Waiting: too large. The job has given its quota back")


@MODES
def test_it_is_queued_again_once_placement_says_so_and_only_once(decider):
    assert Workload(EVICTED).attempt == 1
    assert decider(seen(EVICTED, proposal=NOWHERE)) == Plan(awaits_placement=True)
    assert names(decider(seen(EVICTED, proposal=SOMEWHERE)).steps) == ["Requeue"]
    assert decider(seen(written(EVICTED, backoff.requeue), proposal=SOMEWHERE)) == Plan()


def test_the_delay_of_another_check_is_not_cut_short():
    later = o.with_status(EVICTED, requeueState={"requeueAt": "2100-01-01T00:00:00Z"})

    assert decide(seen(later, proposal=SOMEWHERE)) == Plan()


def test_a_job_that_is_held_for_a_bad_annotation_is_evicted_until_that_is_corrected():
    assert names(decide(seen(s.RESERVED, job=MISSPELT, unix_time=2e9)).steps) == ["Evict"]
    assert decide(seen(EVICTED, job=MISSPELT, proposal=SOMEWHERE)) == Plan()


def test_a_worker_whose_check_answers_retry_is_avoided():
    mirror = o.with_check(o.reserved(s.mirror_on("a")), "Retry", "sold out", name="nodes")

    plan = decide(seen(s.NOMINATED, on("a", mirror)))

    assert plan.worker_actions == {
        "a": (AvoidWorker("a", "admission check nodes answered Retry: sold out"),)
    }


def test_only_a_mirror_that_was_restricted_to_the_managers_flavor_is_claimed():
    own = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    spec = {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [own]}}}}
    pod_set = {"name": "main", "count": 1, "template": {"spec": spec}}
    workload, labels = o.with_spec(s.NOMINATED, podSets=[pod_set]), {"main": {"gpu": "a100"}}

    unrestricted = decide(seen(workload, on("a", s.admitted_on("a")), node_labels=labels))
    [create] = decide(seen(workload, node_labels=labels)).worker_actions["a"]
    mirror = o.admitted(o.reserved(o.with_metadata(create.obj, uid="mirror")))

    assert (unrestricted.steps, worker_actions(unrestricted)) == (
        (),
        {"a": ["Delete Workload on a"]},
    )
    assert "SetClaim" in names(decide(seen(workload, on("a", mirror), node_labels=labels)).steps)
    affinity = mirror["spec"]["podSets"][0]["template"]["spec"]["affinity"]["nodeAffinity"]
    terms = affinity[required]["nodeSelectorTerms"]
    assert [[(each["key"], each["operator"]) for each in t["matchExpressions"]] for t in terms] == [
        [("zone", "Exists"), ("gpu", "In")],
        [("zone", "Exists"), ("gpu", "DoesNotExist")],
    ]


@MODES
@pytest.mark.parametrize("prospect", [Prospect.SOMEWHERE, Prospect.NOWHERE])
def test_a_job_that_has_quota_again_waits_for_a_cycle_of_its_own(decider, prospect):
    driver = Driver({"a": ROOMY})
    driver.submit()
    driver.evict()
    recheck = replace(driver.scheduler.proposal_for(job().key), prospect=prospect)

    assert decider(seen(s.RESERVED, proposal=recheck)) == Plan(awaits_placement=True)
