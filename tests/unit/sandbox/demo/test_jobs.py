from dispatcher.kube.resources import ObjectKey
from dispatcher.sandbox import manifests
from dispatcher.sandbox.demo.jobs import rows_of
from dispatcher.sandbox.layout import DEMO
from tests.support.fleet_model import RECORD, in_placement, queued, running


def row_of(workload):
    job = manifests.job("train-1", DEMO.namespace, DEMO.name)
    [row] = rows_of({ObjectKey.of(job): job}, [workload])
    return row


def test_a_running_job_shows_the_scores_that_placed_it():
    row = row_of(running(queued("train-1")))

    assert row.worker == "east"
    assert row.why.startswith("Scores: east 950 (LeastAllocated 50, cost 900), west 300 ")


def test_a_waiting_job_shows_its_checks_message():
    row = row_of(in_placement(queued("train-1"), RECORD))

    assert (row.state, row.why) == ("Waiting", RECORD.message)
