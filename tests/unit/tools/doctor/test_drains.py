import pytest

from dispatcher.kueue import names
from dispatcher.kueue.workload import Workload
from tests.unit.tools.doctor.facts import ago, facts, routing, trouble

CORDON = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
ON_A = Workload({"metadata": {"namespace": "team", "name": "job"}, "status": {"clusterName": "a"}})


def findings(annotations):
    lines = trouble(facts(routing=routing(annotations=annotations), workloads=[ON_A]))
    return [line for line in lines if " cordon: " in line]


@pytest.mark.parametrize("seconds_ago", [-3600, 10])
def test_a_drain_that_is_under_way_is_in_order(seconds_ago):
    assert findings(CORDON | {names.DRAIN_DEADLINE: ago(seconds_ago)}) == []


def test_an_overdue_drain_is_reported_where_jobs_remain():
    [line] = findings(CORDON | {names.DRAIN_DEADLINE: ago(3600)})

    assert line.startswith("Warning a cordon: its drain was due at ")
    assert line.endswith("it still has Workload team/job")


def test_a_deadline_that_has_no_effect_is_reported():
    assert "it is not cordoned" in findings({names.DRAIN_DEADLINE: ago(0)})[0]
    assert "its drain evicts nothing" in findings(CORDON | {names.DRAIN_DEADLINE: "6h"})[0]
