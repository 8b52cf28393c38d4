from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import names
from dispatcher.sandbox.demo.jobs import DemoTables
from dispatcher.sandbox.layout import DEMO
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s


def test_a_running_job_shows_the_scores_that_won_it_its_worker():
    name = ObjectKey.of(s.NEW_JOB).name
    container = {"resources": {"requests": {"cpu": "1"}}}
    job = o.with_spec(s.NEW_JOB, parallelism=1, template={"spec": {"containers": [container]}})
    account = "Nominated a (has room). Scores: a 50 (cost 50)."
    workload = o.with_condition(s.COMMITTED, names.PLACED, message=account)

    [row] = DemoTables(
        [name], {ObjectKey(DEMO.namespace, name): job}, {o.WORKLOAD: workload}
    ).rows()

    assert (row.worker, row.why) == ("a", "Scores: a 50 (cost 50).")
