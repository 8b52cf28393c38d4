import pytest

from tests.chaos.history import sighting_of


def sight(kind, name, **fields):
    metadata = {"name": name, "uid": "u", "resourceVersion": "7", "ownerReferences": [{"uid": "o"}]}
    return sighting_of({"kind": kind, "metadata": metadata, "spec": {}, **fields}, "worker1")


@pytest.mark.parametrize(
    ("kind", "name"),
    [("Job", "chaos-012"), ("Pod", "chaos-012-4x7bq"), ("Workload", "job-chaos-012-34567")],
)
def test_objects_are_traced_to_their_job(kind, name):
    assert sight(kind, name).job == "chaos-012"
    assert sight(kind, "marker") is None


@pytest.mark.parametrize(
    ("condition", "holds", "finished", "result"),
    [
        ("Complete", "True", True, "Complete"),
        ("Failed", "True", True, "Failed"),
        ("FailureTarget", "True", True, None),
        ("SuccessCriteriaMet", "True", True, None),
        ("Complete", "False", False, None),
        ("Suspended", "True", False, None),
    ],
)
def test_a_job_has_finished_once_its_fate_is_sealed(condition, holds, finished, result):
    seen = sight("Job", "chaos-000", status={"conditions": [{"type": condition, "status": holds}]})

    assert (seen.finished, seen.result) == (finished, result)


def test_a_job_runs_unless_its_spec_suspends_it():
    assert not sight("Job", "chaos-000").suspended
    assert sight("Job", "chaos-000", spec={"suspend": True}).suspended


def test_a_pod_shows_its_owner_and_exit_code():
    status = {"containerStatuses": [{"state": {"terminated": {"exitCode": 3}}}]}

    seen = sight("Pod", "chaos-000-abcde", status=status)

    assert (seen.owner, seen.exit_code) == ("o", 3)
