import pytest

from tests.chaos.script import WORKER_LOST_SECONDS, Kind, write_script

WORKERS = ("worker1", "worker2", "worker3")


def faults_in(*phases):
    return [fault for phase in phases for lane in phase.lanes for fault in lane]


def test_the_seed_decides_the_script():
    assert write_script(300, WORKERS, 1) == write_script(300, WORKERS, 1)
    assert write_script(300, WORKERS, 1) != write_script(300, WORKERS, 2)


@pytest.mark.parametrize("count", [20, 51, 300])
def test_every_round_has_every_kind_of_fault_and_of_job(count):
    script = write_script(count, WORKERS, seed=count)

    assert len({job.name for each in script for job in each.jobs}) == count
    for each in script:
        assert {fault.kind for fault in faults_in(each.disruptive, *each.harmless)} == set(Kind)
        assert {job.waits for job in each.jobs} == {True, False}
        assert {job.pods > 1 for job in each.jobs} == {True, False}
        assert {job.exit_code > 0 for job in each.jobs} == {True, False}


def test_outages_are_as_long_as_their_names_say():
    short = {Kind.SHORT_CUT, Kind.SHORT_HANG}
    long = {Kind.LONG_CUT, Kind.LONG_HANG, Kind.RESTART, Kind.UNAUTHORIZED, Kind.SWAP, Kind.ALL_CUT}

    for each in write_script(1000, WORKERS, seed=1):
        for fault in faults_in(each.disruptive, *each.harmless):
            if fault.kind in short | long:
                assert (fault.seconds > WORKER_LOST_SECONDS) == (fault.kind in long)


def test_nothing_that_would_excuse_a_stop_happens_beside_the_harmless_faults():
    excuses = {Kind.LONG_CUT, Kind.LONG_HANG, Kind.RESTART}
    excuses |= {Kind.MANAGER_EVICTION, Kind.WORKER_EVICTION}

    for each in write_script(300, WORKERS, seed=1):
        assert excuses.isdisjoint(fault.kind for fault in faults_in(*each.harmless))
