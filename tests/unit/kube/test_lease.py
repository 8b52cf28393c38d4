import asyncio
import random
from asyncio import sleep
from itertools import pairwise

import anyio
import pytest

from dispatcher.kube.lease import RELEASE_TIMEOUT_SECONDS, Election
from dispatcher.kube.resources import ObjectKey
from tests.unit.kube.leases import Link, Store

pytestmark = [pytest.mark.looptime, pytest.mark.usefixtures("no_leaked_tasks")]

LEASE, DEADLINE, RETRY = 15, 10, 2
now = anyio.current_time


def about(moment):
    return pytest.approx(moment, abs=0.01)


class Replica:
    def __init__(self, store, name, *, winds_down=0):
        self.link = Link(store)
        self.election = Election(
            self.link,
            ObjectKey("system", "lease"),
            name,
            lease_duration=LEASE,
            renew_deadline=DEADLINE,
            retry_period=RETRY,
            annotations=lambda: {"ends": f"{name} {len(self.ends)}"} if self.starts else {},
        )
        self.heard = []
        self.election.annotated.connect(lambda found: self.starts or self.heard.append(found))
        self.starts, self.ends = [], []
        self._winds_down = winds_down

    @property
    def is_working(self):
        return len(self.starts) > len(self.ends)

    async def work(self):
        self.starts.append(now())
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await sleep(self._winds_down)
            self.ends.append(now())

    async def run(self):
        with anyio.CancelScope() as self._scope:
            await self.election.lead(self.work)

    async def stop(self):
        self._scope.cancel()
        await self.task


@pytest.fixture
def store():
    return Store()


@pytest.fixture
async def start(store):
    replicas = []

    async def start(name, **options):
        replicas.append(replica := Replica(store, name, **options))
        replica.task = asyncio.create_task(replica.run())
        await sleep(0.5)
        return replica

    yield start
    for replica in replicas:
        replica.link.state, replica._winds_down = "down", 0
        await replica.stop()


async def test_one_leads_for_as_long_as_it_renews(store, start):
    first, second = await start("first"), await start("second")
    await sleep(600)
    assert (first.is_working, second.is_working) == (True, False)
    assert (len(first.starts), first.ends, second.starts) == (1, [], [])
    assert len(store.history) == 1 + 600 // RETRY
    assert (store.spec["holderIdentity"], store.spec["leaseDurationSeconds"]) == ("first", LEASE)


async def test_a_clean_stop_hands_over_as_soon_as_the_work_has_ended(store, start):
    first, second = await start("first", winds_down=3), await start("second")
    stopped = now()
    await first.stop()
    await sleep(1)
    assert first.ends == second.starts == [about(stopped + 3)]
    assert (store.spec["holderIdentity"], store.spec["leaseTransitions"]) == ("second", 1)


async def test_a_successor_hears_what_the_renewals_and_the_release_stored(start):
    first, second = await start("first"), await start("second")
    await sleep(RETRY)
    assert second.heard[-1] == {"ends": "first 0"}
    await first.stop()
    await sleep(1)
    assert (second.is_working, second.heard[-1]) == (True, {"ends": "first 1"})


async def test_a_standby_that_stops_leaves_the_lease_alone(store, start):
    await start("first")
    await (await start("second")).stop()
    assert [event["object"]["spec"]["holderIdentity"] for event in store.history] == ["first"]


@pytest.mark.parametrize("fault", ["down", "hung"])
async def test_a_leader_that_is_cut_off_stops_before_a_standby_starts(store, start, fault):
    first, second = await start("first"), await start("second")
    await sleep(30)
    first.link.state, renewed = fault, store.written_at
    await sleep(30)
    assert first.ends == [about(renewed + DEADLINE)]
    assert second.starts == [about(renewed + LEASE)]
    first.link.state = "up"
    await sleep(30)
    assert not first.is_working
    await second.stop()
    await sleep(1)
    assert first.is_working


async def test_the_deadline_runs_from_the_start_of_the_last_renewal(store, start):
    leader = await start("first")
    leader.link.answer_delay = 4
    await sleep(2)
    leader.link.state, sent = "hung", store.written_at
    await sleep(30)
    assert leader.ends == [about(sent + DEADLINE)]


@pytest.mark.parametrize(("fault", "seconds"), [("down", 7), ("hung", 3)])
async def test_a_short_fault_does_not_end_a_term(start, fault, seconds):
    leader = await start("first")
    leader.link.state = fault
    await sleep(seconds)
    leader.link.state = "up"
    await sleep(60)
    assert leader.ends == []


async def test_a_renewal_whose_answer_was_lost_does_not_end_a_term(start):
    leader = await start("first")
    leader.link.watching, leader.link.answer_delay = False, 1000
    await sleep(2)
    leader.link.answer_delay = 0
    await sleep(60)
    assert leader.ends == []


@pytest.mark.parametrize(("watching", "noticed"), [(True, 0.5), (False, RETRY)])
async def test_a_leader_yields_to_a_rival_whatever_its_clock_says(store, start, watching, noticed):
    leader = await start("first")
    leader.link.watching = watching
    spec = {"holderIdentity": "rival", "leaseDurationSeconds": 40, "renewTime": "2000-01-01T00:00Z"}
    store.put(store.lease | {"spec": spec})
    await sleep(100)
    began = leader.starts[0]
    assert leader.ends == [about(began + noticed)]
    assert leader.starts == [began, about(began + noticed + 40)]


async def test_a_standby_with_a_dead_watch_does_not_take_a_live_lease(start):
    first, second = await start("first"), await start("second")
    second.link.watching = False
    await sleep(300)
    assert (first.ends, second.starts) == ([], [])


@pytest.mark.parametrize("watching", [True, False])
async def test_deleting_the_lease_does_not_make_two_leaders(store, start, watching):
    first, second = await start("first"), await start("second")
    first.link.watching = watching
    store.delete()
    await sleep(60)
    assert (first.is_working, second.starts) == (True, [])


async def test_a_release_that_hangs_does_not_hold_up_the_stop(start):
    leader = await start("first")
    leader.link.state, stopped = "hung", now()
    await leader.stop()
    assert now() == about(stopped + RELEASE_TIMEOUT_SECONDS)


async def test_work_that_crashes_ends_the_election_and_releases_the_lease(store):
    async def crash():
        raise LookupError

    with pytest.RaisesGroup(LookupError, flatten_subgroups=True):
        await Replica(store, "first").election.lead(crash)
    assert store.spec["holderIdentity"] == ""


@pytest.mark.parametrize("seed", range(10))
async def test_terms_never_overlap(start, seed):
    dice = random.Random(seed)
    replicas = [await start(name) for name in "abc"]
    for _ in range(100):
        link = dice.choice(replicas).link
        link.state = dice.choice(["up", "up", "down", "hung"])
        link.watching = dice.random() < 0.7
        link.answer_delay = dice.choice([0, 0, 3, 20])
        await sleep(dice.randrange(1, 120) / 10)
    for replica in replicas:
        replica.link.state, replica.link.answer_delay = "up", 0
    await sleep(60)
    assert sum(replica.is_working for replica in replicas) == 1
    terms = sorted(term for r in replicas for term in zip(r.starts, [*r.ends, now()], strict=False))
    assert len(terms) > 3
    assert all(ended <= began for (_, ended), (began, _) in pairwise(terms))
