"""A queue that Kueue no longer accepts, but may have stored. Others are tried on an API server."""

import pytest

from dispatcher.kueue import api
from dispatcher.kueue.checks import QueueChecks


@pytest.mark.parametrize(("controller", "count"), [(api.MULTIKUEUE, 1), ("acme.example/ours", 0)])
def test_a_flavor_that_the_queue_lacks_stops_it_only_under_multikueues_name(controller, count):
    spec = {
        "resourceGroups": [{"coveredResources": [], "flavors": [{"name": "a", "resources": []}]}],
        "admissionChecksStrategy": {"admissionChecks": [{"name": "c", "onFlavors": ["a", "old"]}]},
    }
    checks = {"c": {"spec": {"controllerName": controller}}}

    found = QueueChecks.of({"metadata": {"name": "main"}, "spec": spec}, checks.get, controller)

    assert ["lacks the flavor old" in fault.cause for fault in found.faults] == [True] * count
