import pytest

from dispatcher.fleet.lookup import find_job
from dispatcher.kube.client import Listing
from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.kube.resources import DEPLOYMENTS, JOBS, PODS, Resource
from dispatcher.kueue import api
from dispatcher.settings.errors import ConfigurationError
from tests.support.fleet_model import queued

VOLCANO = Resource("batch.volcano.sh", "v1alpha1", "Job", "jobs")


class Manager:
    """Has one object of each given kind, and may refuse some kinds."""

    def __init__(self, *kinds, workloads=(), forbidden=()):
        self._kinds, self._workloads, self._forbidden = kinds, list(workloads), forbidden
        self.discovery = self

    async def short_names(self, kind):
        return ["vcjob"] if kind.group == VOLCANO.group else []

    async def get(self, kind, key):
        if kind in self._forbidden:
            raise Forbidden(403, f"{kind} is forbidden")
        if kind not in self._kinds:
            raise NotFound(404, "not found")
        return {"kind": kind.kind, "metadata": {**key._asdict(), "uid": "owner"}}

    async def list(self, _kind, scope):
        return Listing([] if scope.labels else self._workloads, "1")


@pytest.mark.parametrize(
    ("manager", "reference", "words"),
    [
        (Manager(JOBS, PODS), "x", "say job/x or pod/x"),
        (Manager(forbidden=[JOBS]), "job/x", "jobs.batch is forbidden"),
        (Manager(forbidden=[JOBS]), "x", "has no job x, of the kinds that you may read"),
        (Manager(forbidden=[JOBS, PODS, DEPLOYMENTS]), "x", "jobs.batch is forbidden"),
        (Manager(JOBS), "job/..", "not of the form"),
        (Manager(JOBS), "not-utf8-\udcff", "not of the form"),
        (Manager(JOBS), "team/job/x", "not of the form"),
    ],
)
async def test_a_name_that_leads_to_no_one_job_says_why(manager, reference, words):
    with pytest.raises(ConfigurationError, match=words):
        await find_job(manager, [JOBS, PODS], "team", reference)


async def test_a_kind_with_no_adapter_here_is_found_by_its_workloads_in_order():
    replicas = [
        queued(name, kind="Render", owner="x", annotations={api.REPLICA_INDEX: index})
        for name, index in (("a", "10"), ("b", "2"))
    ]

    found = await find_job(Manager(workloads=[*replicas, queued("x")]), [JOBS], "team", "render/x")

    assert (found.job, [each.replica for each in found.workloads]) == (None, [2, 10])


async def test_jobs_of_two_kinds_with_one_name_are_told_apart_by_their_groups():
    kinds = JOBS, VOLCANO

    with pytest.raises(ConfigurationError, match=r"job\.batch\.volcano\.sh/x or job\.batch/x"):
        await find_job(Manager(*kinds), kinds, "team", "job/x")
    assert (await find_job(Manager(*kinds), kinds, "team", "job.batch/x")).job


@pytest.mark.parametrize("kinds", [[JOBS], [JOBS, VOLCANO]], ids=["no adapter", "adapter"])
async def test_a_crds_short_name_finds_its_job(kinds):
    batch, volcano = queued("a", owner="x"), queued("b", owner="x")
    volcano["metadata"]["ownerReferences"][0]["apiVersion"] = VOLCANO.api_version
    batch["metadata"]["ownerReferences"][0]["uid"] = "other"

    found = await find_job(Manager(*kinds, workloads=[batch, volcano]), kinds, "team", "vcjob/x")

    assert [each.key.name for each in found.workloads] == ["b"]
    assert bool(found.job) == (VOLCANO in kinds)
