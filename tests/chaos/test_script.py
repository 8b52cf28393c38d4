import pytest

from tests.chaos.script import WORKER_LOST_SECONDS, Kind, write_script

WORKERS = ("worker1", "worker2", "worker3")


def test_the_seed_decides_the_script():
    assert write_script(300, WORKERS, 1) == write_script(300, WORKERS, 1)
    assert write_script(300, WORKERS, 1) != write_script(300, WORKERS, 2)


@pytest.mark.parametrize("count", [20, 51, 300])
def test_every_round_has_every_kind_of_fault_and_of_job(count):
    script = write_script(count, WORKERS, seed=count)

    assert len({job.name for each in script for job in each.jobs}) == count
    for each in script:
        assert {fault.kind for lane in each.lanes for fault in lane} == set(Kind)
        assert {job.waits for job in each.jobs} == {True, False}
        assert {job.pods > 1 for job in each.jobs} == {True, False}
        assert {job.exit_code > 0 for job in each.jobs} == {True, False}


def test_outages_are_as_long_as_their_names_say():
    long = {Kind.LONG_CUT, Kind.LONG_HANG, Kind.RESTART}
    lanes = [lane for each in write_script(1000, WORKERS, seed=1) for lane in each.lanes]

    for fault in (fault for lane in lanes for fault in lane if fault.worker):
        assert (fault.seconds > WORKER_LOST_SECONDS) == (fault.kind in long)
