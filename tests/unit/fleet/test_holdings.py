from dispatcher.fleet.holdings import Holdings
from dispatcher.fleet.worker import Worker
from dispatcher.kube.resources import JOBS
from tests.unit.decision import objects as o
from tests.unit.decision import situations as s


async def test_a_mirror_or_a_copy_makes_a_holder_until_its_worker_is_forgotten():
    holdings, told = Holdings(), []
    a, b, c = workers = [Worker(name, o.ORIGIN, {JOBS: None}, (), {}) for name in "abc"]
    for worker in workers:
        holdings.follow(worker)
    for worker in a, c:
        worker.mirrors.cache.record(o.with_metadata(s.mirror_on("a"), resourceVersion="1"))
    for worker in b, c:
        worker.copies[JOBS].cache.record(o.with_metadata(s.copy_on("a"), resourceVersion="1"))
    assert [worker.workloads() for worker in workers] == [[o.WORKLOAD]] * 3
    holdings.changed.connect(lambda key, _: told.append(holdings.holders(key)))

    for worker in workers:
        holdings.forget(worker)

    assert told == [("c", "b"), ("c",), ()]
    assert holdings.workloads() == []
