from dispatcher.controllers.workload.decision.mirrors import why_broken
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from tests.unit.controllers.queueing.kind import BAKE, workload_of
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s


def test_out_of_sync_has_a_remedy_only_for_a_kind_that_kueue_does_not_know():
    ours, kueues = (
        why_broken(Workload(o.finished(mirror, api.OUT_OF_SYNC)))
        for mirror in (s.admitted_on("a", o.reserved(workload_of(BAKE))), s.ADOPTED)
    )

    assert "integrations.externalFrameworks" in ours
    assert "finished as OutOfSync" in kueues
