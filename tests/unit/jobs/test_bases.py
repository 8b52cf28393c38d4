import pytest

from dispatcher import ManagedByAdapter, Resource

STOCK = "kueue.x-k8s.io/multikueue"


class RenderJob(ManagedByAdapter):
    name = "acme.example/renderjob"
    resource = Resource("acme.example", "v1", "RenderJob", "renderjobs")
    managed_by_path = ("spec", "runPolicy", "managedBy")
    native_manager = "acme.example/operator"

    def status_without_copy(self, job):
        return {}


def job(manager):
    return {"spec": {"runPolicy": {"managedBy": manager}} if manager else {}}


@pytest.mark.parametrize(
    ("given", "expected"),
    [(None, STOCK), ("acme.example/operator", STOCK), ("other.example/x", "other.example/x")],
)
def test_holding_replaces_no_manager_but_the_kinds_own(given, expected):
    original = job(given)

    assert RenderJob().held(original) == job(expected)
    assert original == job(given)


def test_a_job_that_is_not_held_is_told_which_field_to_set():
    assert RenderJob().why_not_held(job(STOCK), {STOCK}) is None
    assert "spec.runPolicy.managedBy is not set" in RenderJob().why_not_held(job(None), {STOCK})
    assert "is 'a.example/b'" in RenderJob().why_not_held(job("a.example/b"), {STOCK})


def test_the_copy_is_left_to_the_workers_operator():
    assert RenderJob().copy_of(job(STOCK)) == {"spec": {"runPolicy": {}}}


def test_a_copy_that_has_no_status_yet_changes_nothing():
    assert RenderJob().status_from({"status": {"frames": 3}}, {}) == {"frames": 3}


def test_a_parent_that_is_null_counts_as_absent():
    assert RenderJob().held({"spec": {"runPolicy": None}}) == job(STOCK)
