"""Which Pods on a worker are our copies'."""

from asyncio import sleep

import pytest

from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import JOBS, PODS, STATEFUL_SETS, ObjectKey
from dispatcher.kueue import api
from dispatcher.sandbox.resources import JOB_SETS, LEADER_WORKER_SETS, RAY_CLUSTERS, RAY_JOBS
from tests.support import pod_objects as p
from tests.unit.kube.objects import running

pytestmark = pytest.mark.looptime

KEY = ObjectKey("team", "p")
JOB_SET = p.stamped(JOB_SETS, "train", created=5)
CHILD = p.obj(JOBS, "train-workers-0", owner=JOB_SET)


class Server:
    def __init__(self):
        self.objects, self.asked = [CHILD], []

    async def get(self, kind, key):
        self.asked.append(key.name)
        for each in self.objects:
            if (each["kind"], ObjectKey.of(each)) == (kind.kind, key):
                return each
        raise NotFound(404, "")


@pytest.fixture
def server():
    return Server()


@pytest.fixture
async def caches(server):
    kinds = JOBS, PODS, JOB_SETS, LEADER_WORKER_SETS, RAY_CLUSTERS, RAY_JOBS
    return p.Caches(server, kinds, remote_pods=True)


async def after_reads(caches):
    async with running(caches.pods.run("a")):
        await sleep(60)
    return caches.names_of()


@pytest.mark.parametrize("pod_first", [False, True])
async def test_a_pod_is_ours_for_as_long_as_its_copy_is_there(caches, server, pod_first):
    changes = []
    caches.pods.changed.connect(lambda old, new: changes.append((bool(old), bool(new))))
    steps = [lambda: caches.put_copy(p.COPY), lambda: caches.put_pods(p.pod(workload=""))]
    for step in reversed(steps) if pod_first else steps:
        step()

    assert caches.pods.get("a", KEY).copy == (JOBS, ("team", "train"), "Job-train", "job")
    assert (await after_reads(caches), server.asked) == (["p"], [])
    caches.put_copy(p.COPY, deleted=True)
    assert (caches.pods.get("a", KEY), changes) == (None, [(False, True), (True, False)])


@pytest.mark.parametrize(
    ("copy", "pod"),
    [
        pytest.param(p.stamped(JOBS, "train", manager="other"), p.pod(), id="another manager's"),
        pytest.param(p.COPY, p.pod(owner=p.obj(JOBS, "train", uid="old")), id="of an earlier copy"),
        pytest.param(p.COPY, p.pod(owner=None), id="with the annotation alone"),
        pytest.param(JOB_SET, p.pod(owner=CHILD, created=4), id="older than the copy"),
        pytest.param(
            p.stamped(PODS, "p", uid="copy"), p.pod(owner=CHILD), id="named like a Pod's copy"
        ),
    ],
)
async def test_other_pods_are_not_ours(caches, copy, pod):
    caches.put_copy(copy)
    caches.put_pods(pod)

    assert await after_reads(caches) == []
    assert caches.pods.get("a", KEY) is None


async def test_a_pod_can_be_the_copy_itself(caches):
    caches.put_pods(p.pod(owner=None))
    caches.put_copy(p.stamped(PODS, "p"))

    assert caches.names_of() == ["p"]


@pytest.mark.parametrize(("annotation", "asked"), [("w", []), ("", ["train-workers-0"])])
async def test_owners_in_between_are_read_only_without_kueues_annotation(
    caches, server, annotation, asked
):
    caches.put_copy(JOB_SET)
    caches.put_pods(*(p.pod(name, owner=CHILD, workload=annotation, created=5) for name in "pq"))

    assert (await after_reads(caches), server.asked) == (["p", "q"], asked)


async def test_the_cache_is_not_current_until_the_owners_of_listed_pods_were_read(caches):
    caches.pod_watch.healthy = False
    caches.put_copy(JOB_SET)
    caches.put_pods(p.pod(owner=CHILD, workload=""))
    caches.set_health(caches.pod_watch, None)

    assert not caches.pods.is_current("a")
    assert await after_reads(caches) == ["p"]
    assert caches.pods.is_current("a")


async def test_pods_that_keep_coming_after_the_list_do_not_keep_the_cache_loading(caches):
    caches.pod_watch.healthy = False
    caches.put_pods(p.pod(owner=CHILD, workload=""))
    caches.set_health(caches.pod_watch, None)

    async with running(caches.pods.run("a")):
        for name in map(str, range(20)):
            caches.put_pods(p.pod(name, owner=p.obj(JOBS, name), workload=""))
            await sleep(0.6)
        assert caches.pods.is_current("a")


async def test_an_elastic_jobs_pods_follow_its_copy_to_the_next_slice(caches, server):
    job = p.stamped(RAY_JOBS, "train")
    cluster = p.stamped(RAY_CLUSTERS, "train-x", owner=job)
    for each in job, cluster:
        caches.put_copy(each)
    caches.put_pods(p.pod(owner=cluster, annotations={api.WORKLOAD: "w", api.FIRST_SLICE: "w"}))

    caches.put_copy(p.stamped(RAY_JOBS, "train", "next"))

    assert (await after_reads(caches), caches.names_of("next"), server.asked) == ([], ["p"], [])


async def test_each_replica_of_a_leader_worker_set_has_its_own_pods(caches):
    copy = p.stamped(LEADER_WORKER_SETS, "serve")
    leaders = p.obj(STATEFUL_SETS, "serve", owner=copy)
    annotations = {
        api.REPLICA_INDEX: "1",
        api.JOB_OWNER_NAME: "serve",
        api.JOB_OWNER_KIND: "leaderworkerset.x-k8s.io/v1, Kind=LeaderWorkerSet",
    }
    mirror = merged(p.stamped(api.WORKLOADS, "w1"), {"metadata": {"annotations": annotations}})
    caches.put_copy(copy)
    caches.put_pods(p.pod("first", owner=leaders), p.pod("second", owner=leaders, workload="w1"))
    caches.put(caches.worker.mirrors, mirror)

    assert (caches.names_of(), caches.names_of("w1")) == (["first"], ["second"])
    caches.put_copy(copy, deleted=True)
    assert not list(caches.pods)


async def test_details_have_no_environment_and_no_log_text(caches):
    caches.put_copy(p.COPY)
    caches.put_pods(p.pod(status=p.in_phase("Failed", p.exited(2), p.exited(1))))

    details = caches.pods.get("a", KEY).json
    assert details["spec"]["containers"] == [{"name": "main", "image": "i"}]
    assert details["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 2
    assert p.LOG_TEXT not in str(details)


async def test_a_role_that_forbids_pods_leaves_the_worker_usable(caches):
    caches.set_health(caches.pod_watch, Forbidden(403, ""))

    assert (caches.pods.is_forbidden("a"), caches.pods.is_current("a")) == (True, False)
    assert caches.fleet.outage("a", JOBS) is None


async def test_a_malformed_pod_affects_no_other(caches):
    caches.put_copy(p.COPY)
    caches.put_pods(p.pod("odd", {"containerStatuses": [7]}), p.pod())

    assert caches.names_of() == ["p"]
