"""A command that follows a long drain, in virtual time."""

import math
from types import SimpleNamespace

import anyio
import pytest

from dispatcher import ConfigurationError
from dispatcher.kube.client import Listing
from dispatcher.kube.errors import ApiError, Forbidden, Unauthorized, Unreachable
from dispatcher.kube.meta import merged
from dispatcher.kueue import api, names
from dispatcher.kueue.cordon import Cordon
from dispatcher.tools.membership import drain_watch
from dispatcher.tools.membership.changes import Progress, Side
from dispatcher.tools.membership.cordon import CORDON
from dispatcher.tools.membership.drain_watch import LONGEST_OUTAGE_SECONDS, DrainWatch
from tests.unit.tools.membership.test_workloads import MIRRORING, claimed

pytestmark = pytest.mark.looptime

HOUR = 3600
POLL = 10  # more than one pause


class Manager:
    """Each change is a function of the time since it was made. Its clock is a day behind ours."""

    def __init__(
        self, *, job_ends=math.inf, cordon=lambda _: Cordon("", HOUR), error=lambda _: None
    ):
        self.job_ends, self.cordon, self.error = job_ends, cordon, error
        self.began, self.lists, self.lines = anyio.current_time(), 0, []

    @property
    def now(self):
        return anyio.current_time() - self.began

    async def time(self):
        return self.now

    async def find(self, kind, _key):
        if error := self.error(self.now):
            raise error
        if kind == api.WORKLOADS:
            return next(iter(self._workloads()), None)
        cordon = self.cordon(self.now)
        annotations = {names.TAINTS: str(CORDON), **cordon.as_annotations()} if cordon else {}
        return {"metadata": {"name": "oslo", "annotations": annotations}}

    async def list(self, _kind):
        self.lists += 1
        return Listing(self._workloads(), "1")

    def _workloads(self):
        named = merged(claimed(), {"metadata": {"name": "train", "uid": "1"}})
        return [named] if self.now < self.job_ends else []

    async def follow(self, timeout=300):
        progress = Progress(self.lines.append, self.lines.append)
        watch = DrainWatch(Side("manager", self), MIRRORING, progress, self.cordon(0))
        await watch.begin()
        return await watch.wait(timeout)


@pytest.fixture(autouse=True)
def wall_clock(monkeypatch):
    clock = SimpleNamespace(time=lambda: anyio.current_time() + 24 * HOUR)
    monkeypatch.setattr(drain_watch, "time", clock)


async def test_it_ends_once_the_worker_is_empty_and_lists_nothing_until_then():
    manager = Manager(job_ends=600)

    assert await manager.follow() == []
    assert 600 <= manager.now < 600 + POLL
    assert manager.lists == 2


async def test_the_timeout_counts_from_the_deadline_even_if_someone_moves_that():
    manager = Manager(cordon=lambda now: Cordon("", HOUR if now < 600 else 2 * HOUR))

    assert len(await manager.follow(timeout=300)) == 1
    assert manager.now == pytest.approx(2 * HOUR + 300)
    assert "the grace for oslo ends at 1970-01-01 02:00:00 UTC" in manager.lines


async def test_an_overdue_drain_gets_the_whole_timeout():
    manager = Manager(cordon=lambda _: Cordon("", -HOUR))

    assert await manager.follow(timeout=300)
    assert manager.now == pytest.approx(300)


async def test_an_uncordon_ends_it_with_an_error():
    manager = Manager(cordon=lambda now: Cordon("", HOUR) if now < 600 else None)

    with pytest.raises(ConfigurationError, match="the drain of oslo was called off"):
        await manager.follow()
    assert manager.now < 600 + POLL


@pytest.mark.parametrize("error", [Unreachable("no"), Unauthorized(401, "no"), ApiError(500, "no")])
async def test_it_outlasts_short_outages_and_mentions_each_once(error):
    manager = Manager(job_ends=3000, error=lambda now: error if 100 < now % 1000 < 900 else None)

    assert await manager.follow() == []
    assert manager.lines.count("cannot read the manager; will retry: no") == 3


@pytest.mark.parametrize(
    ("error", "after"), [(Unreachable("no"), LONGEST_OUTAGE_SECONDS), (Forbidden(403, "no"), 0)]
)
async def test_when_it_gives_up_it_says_that_the_drain_goes_on(error, after):
    manager = Manager(error=lambda _: error)

    with pytest.raises(type(error)):
        await manager.follow()
    assert after <= manager.now < after + POLL
    assert manager.lines[-1].startswith("the drain goes on")
