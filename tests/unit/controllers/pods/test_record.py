"""When the Pods record is written, and how often, in virtual time."""

from asyncio import sleep
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import combinations

import anyio
import pytest

from dispatcher.controllers.pods import record
from dispatcher.controllers.pods.record import PodsRecordController
from dispatcher.controllers.pods.refusals import Refusal
from dispatcher.fleet.routes import Route
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Listing
from dispatcher.kube.errors import ApiError, Conflict, Forbidden, Unreachable
from dispatcher.kube.meta import merged, version_of
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.pods_record import PodCounts
from dispatcher.kueue.records import pods_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.resources import JOB_SETS
from dispatcher_adapters import BatchJob
from tests.support import pod_objects as p
from tests.support.workflows import Flow
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.kube.objects import running

pytestmark = pytest.mark.looptime

POD_SECURITY = 'violates PodSecurity "restricted:latest": privileged'
FORBIDDEN = 'pods "train-x7k2p" is forbidden: '
OOM = "(p, container main): OOMKilled, exit code 137."


class World(p.Caches):
    """It is the client of both clusters. Job "w" is admitted as the test begins."""

    def __init__(self):
        super().__init__(self, (JOBS, JOB_SETS))
        self.writes, self.asked, self.told = [], [], []
        self.events, self.dry_run_error, self.write_error, self.child = [], None, None, None
        self.put_copy(p.COPY)
        self.admit()

    @property
    def now(self):
        return anyio.current_time()

    def admit(self, name="w", pods=1):
        spec = {"podSets": [{"name": "main", "count": pods, "template": {"spec": {}}}]}
        workload = o.with_metadata(s.COMMITTED, name=name, uid=name) | {"spec": spec}
        conditions = workload["status"]["conditions"]
        conditions = [each | {"lastTransitionTime": p.at(0)} for each in conditions]
        self.put(self.manager.workloads, o.with_status(workload, conditions=conditions))
        self.put(self.worker.mirrors, p.stamped(api.WORKLOADS, name) | {"spec": spec})

    @property
    def workload(self):
        return self.manager.workloads.cache[ObjectKey("team", "w")]

    @property
    def record(self):
        return pods_of(Workload(self.workload))

    def finish(self, reason):
        self.put(self.manager.workloads, o.finished(self.workload, reason))

    @asynccontextmanager
    async def controlled(self, adapter=None):
        adapters = AdapterRegistry([adapter or BatchJob()])
        controller = PodsRecordController(
            self.manager, self.fleet, self, adapters, lambda: p.EPOCH + self.now
        )
        controller.troubled.connect(lambda _, told: self.told.append(told.reason))
        controller.recovered.connect(lambda *_: self.told.append("recovered"))
        async with running(controller.run()):
            await sleep(0.1)
            yield

    def of(self, _check):
        return Route(("a",))

    async def apply(self, _resource, body, **_):
        self.writes.append(self.now)
        found = self.manager.workloads.cache[ObjectKey.of(body)]
        if self.write_error or version_of(found) != version_of(body):
            raise self.write_error or Conflict(409, "")
        others = [each for each in found["status"]["conditions"] if each["type"] != names.PODS]
        ours = [c | {"lastTransitionTime": p.at(self.now)} for c in body["status"]["conditions"]]
        written = o.with_status(found, conditions=others + ours)
        return self.put(self.manager.workloads, written)

    async def list(self, *_):
        self.asked.append("events")
        if self.events is None:
            raise Forbidden(403, "")
        return Listing(self.events, "1")

    async def get(self, *_):
        return self.child

    async def create(self, *_, dry_run):
        assert dry_run
        self.asked.append("dry run")
        if self.dry_run_error:
            raise self.dry_run_error


@pytest.fixture
async def world():
    return World()


def failed_create(about, seconds=1):
    note = f"Error creating: {FORBIDDEN}{POD_SECURITY}"
    event = {"reason": "FailedCreate", "note": note, "deprecatedLastTimestamp": p.at(seconds)}
    return event | {"regarding": p.reference_to(about), "metadata": {"creationTimestamp": p.at(1)}}


async def test_a_healthy_job_costs_no_write_and_no_request(world):
    async with world.controlled():
        for name in "abc":  # one after the other, and each is unschedulable for a moment
            began = world.now
            for status in p.unscheduled(), p.waiting("ContainerCreating"), p.running():
                world.put_pods(p.pod(name, status, created=began))
                await sleep(3)
            await sleep(600)
            world.put_pods(p.pod(name, p.in_phase("Succeeded", p.exited(0)), created=began))
        world.finish("Succeeded")
        await sleep(600)

    assert (world.writes, world.asked, world.told) == ([], [], [])


async def test_a_job_that_deletes_its_pods_as_it_ends_costs_nothing_either(world):
    world.put_pods(*(pods := [p.pod("a"), p.pod("b")]))
    async with world.controlled():
        await sleep(600)
        world.put_pods(*pods, deleted=True)
        await sleep(5)
        world.finish("Succeeded")
        await sleep(600)

    assert (world.writes, world.asked) == ([], [])


async def test_a_slow_start_is_recorded_until_the_pods_run(world):
    async with world.controlled():
        await sleep(11)
        assert world.record.message == 'On "a", the job has no Pods yet.'
        world.put_pods(p.pod(status=p.waiting("ContainerCreating"), created=11))
        await sleep(300)
        assert world.record.counts == PodCounts(pending=1)
        world.put_pods(p.pod(created=11))
        await sleep(5)

    assert (world.record, world.told) == (None, [])


async def test_a_lasting_trouble_is_written_once_and_told_again_before_its_event_expires(world):
    async with world.controlled():
        for _ in range(100):
            for status in p.waiting("ErrImagePull", "denied"), p.waiting("ImagePullBackOff"):
                world.put_pods(p.pod(status=status))
                await sleep(15)
        assert (len(world.writes), world.record.troubles[0].message) == (1, "denied")
        world.put_pods(p.pod())
        await sleep(2)

    assert (world.record, world.told) == (None, ["ImageError", "ImageError", "recovered"])


async def test_a_crash_loop_lasts_through_short_runs(world):
    async with world.controlled():
        for _ in range(20):
            world.put_pods(p.pod(status=p.crashing(seconds=world.now), restart="OnFailure"))
            await sleep(40)
            world.put_pods(p.pod(status=p.running(p.exited(1), since=world.now)))
            await sleep(20)
        assert world.told == ["CrashLoop"]
        await sleep(45)

    assert (world.record, world.told) == (None, ["CrashLoop", "recovered"])


async def test_thousands_of_flapping_pods_cost_at_most_one_small_write_a_minute(world):
    world.admit(pods=2000)
    world.put_pods(*(p.pod(f"p{n}") for n in range(2000)))
    async with world.controlled():
        for step in range(120):
            status = p.crashing(step + 1, seconds=world.now) if step % 3 else p.running()
            world.put_pods(*(p.pod(f"p{(step * 7 + n) % 2000}", status) for n in range(40)))
            await sleep(5)

    assert 5 < len(world.writes) <= 5 + 10
    assert len(Workload(world.workload).condition(names.PODS)["message"]) < 1000


async def test_many_jobs_in_trouble_share_one_rate(world):
    async with world.controlled():
        for name in map(str, range(99)):
            world.admit(name)
        await sleep(20)

    assert len(world.writes) == 100
    assert world.writes[-1] - world.writes[0] > 98 / record.WRITES_PER_SECOND


async def test_a_refused_write_is_not_repeated_for_each_change(world):
    world.write_error = ApiError(422, "too many conditions")
    async with world.controlled():
        for second in range(600):
            world.put_pods(p.pod(status=p.crashing(seconds=second)))
            await sleep(1)

    assert 5 < len(world.writes) < 20


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_failure_outlasts_pods_that_the_job_deletes_as_it_gives_up(world, restarts):
    pod = p.pod(status=p.crashing(137, "OOMKilled"), restart="OnFailure")
    async with world.controlled():
        world.put_pods(pod)
        if restarts:
            await sleep(2)
        world.put_pods(p.deleted(pod, 1))
        world.put_pods(pod, deleted=True)
        await sleep(30)
    async with world.controlled():
        world.finish("Failed")
        await sleep(2)
        world.put_copy(p.COPY, deleted=True)
        await sleep(600)

    assert world.record.message == f'On "a", 1 Pod has failed {OOM}'
    assert (world.record.is_final, world.told) == (True, ["CrashLoop", "PodFailed"])


def deletion_after_a_crash(exit_code, *, at):
    """The versions of a Pod that crashed, has run again since second 1, and is deleted."""
    crash = p.exited(137, "OOMKilled")
    stop = merged(p.exited(exit_code, seconds=at + 1), {"terminated": {"startedAt": p.at(1)}})
    restarted = p.pod(status=p.running(crash, since=1), restart="OnFailure")
    stopped = restarted | {
        "status": p.in_phase("Failed" if exit_code else "Succeeded", stop, crash)
    }
    return {
        "restarted": restarted,
        "deleted": p.deleted(restarted, at),
        "stopped": p.deleted(stopped, at),
        "deleted again": p.deleted(stopped, at + 2, grace=0),
    }


STEPS = tuple(deletion_after_a_crash(0, at=0))
SEEN = [seen for count in range(1, 5) for seen in combinations(STEPS, count)]


@pytest.mark.parametrize("pause", [0, 2])
@pytest.mark.parametrize(
    ("exit_code", "seen"),
    [
        *((137, seen) for seen in SEEN),
        # A program that handles SIGTERM chooses its exit code.
        *((1, seen) for seen in SEEN if "stopped" in seen),
        *((0, seen) for seen in SEEN if "restarted" in seen or "deleted" in seen),
    ],
    ids=str,
)
async def test_the_crash_is_blamed_and_not_the_stop_whichever_versions_are_seen(
    world, exit_code, seen, pause
):
    versions = deletion_after_a_crash(exit_code, at=2)
    async with world.controlled():
        for step in seen:
            world.put_pods(versions[step])
            await sleep(pause)
        world.put_pods(versions["deleted again"], deleted=True)
        world.finish("Failed")
        await sleep(2)

    assert world.record.message == f'On "a", 1 Pod has failed {OOM}'


@pytest.mark.parametrize("exit_code", [0, 1, 143])
async def test_a_crash_that_is_long_over_is_not_blamed_when_the_pod_is_deleted(world, exit_code):
    restarted, *deletion = deletion_after_a_crash(exit_code, at=600).values()
    async with world.controlled():
        world.put_pods(restarted)
        await sleep(600)
        for version in deletion:
            world.put_pods(version)
            await sleep(2)
        world.finish("Failed")  # as at its deadline
        await sleep(2)

    assert (world.record, world.told) == (None, ["CrashLoop", "recovered"])


@pytest.mark.parametrize("claimed_again", [False, True])
async def test_a_crash_before_the_manager_admits_the_job_counts_in_its_attempt(
    world, claimed_again
):
    admitted = world.workload
    claimed = o.with_metadata(s.CLAIMED, name="w", uid="w")
    world.put(world.manager.workloads, claimed)
    async with world.controlled():
        world.put_pods(pod := p.pod(status=p.crashing(137, "OOMKilled"), restart="OnFailure"))
        world.put_pods(pod, deleted=True)
        await sleep(2)
        if claimed_again:
            world.put(world.manager.workloads, o.with_claim(claimed, replace(s.CLAIM, attempt=1)))
        world.put(world.manager.workloads, admitted)
        world.finish("Failed")
        await sleep(2)

    expected = None if claimed_again else f'On "a", 1 Pod has failed {OOM}'
    assert (world.record and world.record.message) == expected


async def test_a_kill_from_before_the_deletion_stays_a_failure(world):
    async with world.controlled():
        world.put_pods(killed := p.pod(status=p.failed(137)))
        world.put_pods(p.deleted(killed, 1, grace=0), p.pod("next"))
        await sleep(2)

    assert world.record.troubles[0].cause == "Error, exit code 137"


async def test_the_first_failure_comes_before_those_that_it_caused(world):
    world.put_pods(p.pod(status=p.failed(137, "OOMKilled", seconds=1)))
    world.put_pods(*(p.pod(f"a{n}", p.failed(1 + n % 9, seconds=2)) for n in range(50)))
    world.finish("Failed")
    async with world.controlled():
        assert world.record.message.startswith(f'On "a", 1 Pod has failed {OOM} 6 Pods have')


async def test_success_removes_the_record(world):
    async with world.controlled():
        world.put_pods(p.pod("first", p.failed()), p.pod())
        await sleep(2)
        assert world.record.counts == PodCounts(running=1, ready=1, failed=1)
        world.finish("Succeeded")
        await sleep(2)

    assert (world.record, world.told) == (None, ["PodFailed"])


async def test_a_failure_that_the_job_has_outlived_is_not_told_again_between_two_pods(world):
    async with world.controlled():
        world.put_pods(failed := p.pod("first", p.failed()))
        await sleep(2)
        world.put_pods(failed, deleted=True)
        world.put_pods(p.pod())
        await sleep(600)
        world.put_pods(p.pod(status=p.in_phase("Succeeded", p.exited(0))))
        await sleep(5)

    assert (world.record, world.told) == (None, ["PodFailed", "recovered"])


async def test_a_new_attempt_knows_nothing_of_the_last(world):
    async with world.controlled():
        world.put_pods(failed := p.pod(status=p.failed()))
        await sleep(2)
        world.put(world.manager.workloads, o.evicted(world.workload))
        world.put_pods(failed, deleted=True)
        again = o.committed(o.reserved(world.workload), "a")
        world.put(world.manager.workloads, again)
        await sleep(11)

    assert world.record.troubles == ()


async def test_a_job_that_was_seen_to_run_gets_no_record_while_its_pods_cannot_be_watched(world):
    world.put_pods(p.pod())
    async with world.controlled():
        await sleep(30)
        world.set_health(world.pod_watch, Unreachable("no answer"))
        await sleep(600)

    assert (world.writes, world.asked) == ([], [])


@pytest.mark.parametrize("error", [Unreachable("no answer"), Forbidden(403, "")])
async def test_a_job_whose_pods_were_never_seen_is_not_taken_to_run(world, error):
    async with world.controlled():
        world.set_health(world.pod_watch, error)
        await sleep(600)
        assert (world.record.reason, world.writes, world.asked) == ("NotVisible", [10], [])
        world.put_pods(p.pod())
        world.set_health(world.pod_watch, None)
        await sleep(5)

    assert world.record is None


@pytest.mark.parametrize("source", ["the copy", "its child", "a dry run"])
async def test_a_refusal_is_told_in_the_workers_words_and_asked_for_ever_more_rarely(world, source):
    if source == "a dry run":
        world.events, world.dry_run_error = None, Forbidden(403, FORBIDDEN + POD_SECURITY)
    elif source == "its child":
        world.child = p.obj(JOB_SETS, "train-0", owner=p.COPY)
        world.events = [failed_create(world.child)]
    else:
        world.events = [failed_create(p.COPY)]
    async with world.controlled():
        await sleep(1200)
        assert world.record.message == f'On "a", 1 Pod cannot be created: {POD_SECURITY}.'
        [trouble] = world.record.troubles
        assert trouble.is_lasting
        assert trouble.since == p.EPOCH + (10 if source == "a dry run" else 1)
        assert (len(world.writes), world.asked.count("events")) == (1, 8)
    async with world.controlled():
        world.put_pods(p.pod(created=1200))
        await sleep(2)

    assert (world.record, len(world.writes)) == (None, 2)


@pytest.mark.parametrize(
    ("events", "error"),
    [
        ([failed_create(p.obj(JOBS, "train", uid="earlier"), 9)], None),
        ([failed_create(p.COPY, 4)], None),
        ([], Forbidden(403, 'pods is forbidden: User "dispatcher" cannot create resource')),
        ([], ApiError(422, 'Pod "dry-run-x" is invalid: volumeMounts[0].name: Not found')),
    ],
)
async def test_what_is_no_refusal_of_this_jobs_pods_is_left_out(world, events, error):
    world.admit(pods=2)
    world.events, world.dry_run_error = events, error
    world.put_pods(p.pod(created=5))
    async with world.controlled():
        await sleep(15)

    assert (world.asked, world.record) == (["events", "dry run"], None)


async def test_a_policy_that_refuses_our_dry_run_may_answer_the_jobs_controller_otherwise(world):
    world.dry_run_error = Forbidden(403, 'admission webhook "w" denied the request: not you')
    async with world.controlled():
        await sleep(15)

    assert [each.is_lasting for each in world.record.troubles] == [False]


async def test_a_refusal_from_before_a_pod_ran_is_over_even_once_that_pod_is_gone(world):
    world.events = [failed_create(p.COPY)]
    async with world.controlled():
        world.put_pods(pod := p.pod(created=5))
        await sleep(1800)
        world.put_pods(pod, deleted=True)
        await sleep(15)
        assert world.record.troubles == ()
        again = failed_create(p.COPY, 1815) | {"metadata": {"creationTimestamp": p.at(1815)}}
        world.events.append(again)
        await sleep(60)

    assert [each.since for each in world.record.troubles] == [p.EPOCH + 1815]


@pytest.mark.parametrize("pod", [p.deleted(p.pod(), 0), p.pod(status={"phase": "Succeeded"})])
async def test_a_job_that_is_ending_is_not_taken_for_refused(world, pod):
    world.dry_run_error = Forbidden(403, FORBIDDEN + "exceeded quota")
    world.put_pods(pod, p.pod("other"))
    world.admit(pods=2)
    async with world.controlled():
        await sleep(25)

    assert world.writes == []


@pytest.mark.parametrize(
    ("text", "is_lasting"),
    [
        (FORBIDDEN + 'error looking up service account team/x: "x" not found', True),
        (FORBIDDEN + "failed quota: q: must specify limits.cpu", True),
        (FORBIDDEN + "exceeded quota: q, requested: cpu=2, used: cpu=0, limited: cpu=1500m", True),
        (FORBIDDEN + "exceeded quota: q, requested: cpu=1, used: cpu=2, limited: cpu=2", False),
        (FORBIDDEN + "status unknown for quota: q, resources: pods", False),
        ('Error creating: admission webhook "policy" denied the request: no', True),
        ('Error creating: Internal error occurred: failed calling webhook "policy"', False),
        ("Error creating: Timeout: request did not complete", False),
    ],
)
def test_a_refusal_that_passes_by_itself_is_told_from_one_that_lasts(text, is_lasting):
    assert Refusal.from_text(text).is_lasting == is_lasting


LABELLED = merged(p.COPY, {"spec": {"podLabels": {api.MIRRORS_POD: "true"}}})


async def test_a_workflow_may_have_few_pods_or_none_and_its_pod_set_is_never_tried(world):
    world.admit(pods=5)
    world.put_copy(LABELLED | {"status": {"phase": "Going"}})
    world.dry_run_error = Forbidden(403, FORBIDDEN + POD_SECURITY)
    async with world.controlled(Flow(resource=JOBS)):
        for step in "abc":
            await sleep(600)
            world.put_pods(pod := p.pod(step, created=world.now))
            await sleep(600)
            world.put_pods(pod, deleted=True)

    assert (world.writes, world.told) == ([], [])


@pytest.mark.parametrize(("copy", "words"), [(LABELLED, "no Pods yet"), (p.COPY, "cannot see")])
async def test_a_workflow_that_no_operator_has_taken_up_is_not_said_to_run(world, copy, words):
    world.put_copy(copy | {"status": {}})
    async with world.controlled(Flow(resource=JOBS)):
        await sleep(11)

    assert words in world.record.message


async def test_a_workflows_refusal_ends_with_its_next_pod(world):
    world.admit(pods=5)
    world.put_copy(LABELLED)
    world.events = [failed_create(p.COPY)]
    async with world.controlled(Flow(resource=JOBS)):
        await sleep(1200)
        assert world.record.reason == "FailedCreate"
        world.put_pods(p.pod(created=1200))
        await sleep(2)

    assert world.record is None


async def test_a_status_that_shows_no_activity_is_no_sign_of_pods(world):
    adapter = Flow(resource=JOBS)
    adapter.status_without_copy = lambda job: job["status"]
    world.put_copy(LABELLED | {"status": {"phase": "Pending"}})
    async with world.controlled(adapter):
        await sleep(11)

    assert "no Pods yet" in world.record.message
