from dispatcher.cli.tour.board import Board
from dispatcher.kube.resources import Key
from dispatcher.kueue import names
from dispatcher.sandbox.layout import DEMO
from tests.unit.decision import objects as o
from tests.unit.decision import situations as s


def test_a_running_job_shows_the_scores_that_won_it_its_worker():
    name = Key.of(s.NEW_JOB).name
    container = {"resources": {"requests": {"cpu": "1"}}}
    job = o.with_spec(s.NEW_JOB, parallelism=1, template={"spec": {"containers": [container]}})
    account = "Nominated a (has room). Scores: a 50 (cost 50)."
    workload = o.with_condition(s.COMMITTED, names.PLACED, message=account)

    [row] = Board([name], {Key(DEMO.namespace, name): job}, {o.WORKLOAD: workload}).rows()

    assert (row.worker, row.why) == ("a", "Scores: a 50 (cost 50).")
