from dispatcher.fleet.index import RemoteIndex
from dispatcher.fleet.worker import Worker
from dispatcher.kube.resources import JOBS
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s


async def test_a_mirror_or_a_copy_makes_a_holder_until_its_worker_is_forgotten():
    index, told = RemoteIndex(), []
    a, b, c = workers = [Worker(name, o.ORIGIN, {JOBS: None}, (), {}) for name in "abc"]
    for worker in workers:
        index.follow(worker)
    for worker in a, c:
        worker.mirrors.cache.record(o.with_metadata(s.mirror_on("a"), resourceVersion="1"))
    for worker in b, c:
        worker.copies[JOBS].cache.record(o.with_metadata(s.copy_on("a"), resourceVersion="1"))
    assert [worker.workloads() for worker in workers] == [[o.WORKLOAD]] * 3
    index.changed.connect(lambda key, _: told.append(index.holders(key)))

    for worker in workers:
        index.forget(worker)

    assert told == [("c", "b"), ("c",), ()]
    assert index.workloads() == []
