import pytest

from dispatcher.kueue import api
from dispatcher.kueue.workload import Shape, Workload

GROUP = {api.IS_GROUP_WORKLOAD: "true"}
SERVING = GROUP | {api.JOB_OWNER_NAME: "llm"}


@pytest.mark.parametrize(
    ("annotations", "shape", "leads", "follows"),
    [
        pytest.param({}, Shape.SINGLE, False, False, id="Job"),
        pytest.param(GROUP, Shape.POD_GROUP, False, False, id="pod group"),
        pytest.param(SERVING, Shape.SINGLE, False, False, id="StatefulSet"),
        pytest.param(SERVING | {api.REPLICA_INDEX: "0"}, Shape.REPLICATED, True, False, id="first"),
        pytest.param(SERVING | {api.REPLICA_INDEX: "1"}, Shape.REPLICATED, False, True, id="later"),
        pytest.param({api.REPLICA_INDEX: "one"}, Shape.SINGLE, False, False, id="bad index"),
        pytest.param({api.ELASTIC_JOB: "true"}, Shape.ELASTIC, True, True, id="slice"),
    ],
)
def test_kueues_annotations_give_the_shape(annotations, shape, leads, follows):
    workload = Workload({"metadata": {"annotations": annotations}})

    assert (workload.shape, workload.leads_siblings, workload.follows_siblings) == (
        shape,
        leads,
        follows,
    )
