"""Leaving a worker whose MultiKueueCluster is gone. The other cases need a real server."""

from types import SimpleNamespace

import pytest

from dispatcher import ConfigurationError
from dispatcher.kube.resources import SECRETS
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.membership.changes import Progress
from dispatcher.tools.membership.leave import Leave
from tests.unit.controllers.workload.decision.objects import with_metadata, with_status
from tests.unit.tools.membership.test_workloads import RESERVED, claimed

ADMITTED_BY_STOCK = with_status(RESERVED, clusterName="oslo")


class ManagerWithOnlyTheSecret:
    """It has no way to write."""

    def __init__(self, workload):
        self.client = self
        self.workload = with_metadata(workload, name="train", namespace="team")

    async def serves(self, resource):
        return True

    async def find_own(self, resource, key):
        return {"metadata": {}} if resource == SECRETS else None

    async def list(self, resource):
        return SimpleNamespace(items=[self.workload])


@pytest.mark.parametrize(
    ("workload", "force"), [(claimed(), False), (claimed(), True), (ADMITTED_BY_STOCK, False)]
)
async def test_jobs_that_nothing_could_move_stop_it_before_it_does_anything(workload, force):
    said = []
    leave = Leave("oslo", Configuration(), force)

    with pytest.raises(ConfigurationError, match=r"team/train, but .* `dispatcher join oslo`"):
        await leave.run(
            ManagerWithOnlyTheSecret(workload), None, Progress(said.append, said.append, False)
        )

    assert said == []
