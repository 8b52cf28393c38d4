"""Fences that a fleet file or a job file states."""

import pytest

from dispatcher.app.options import Options
from dispatcher.kube.resources import NAMESPACES
from dispatcher.kueue import names
from dispatcher.sandbox.resources import new
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.simulate.trace_simulation import TraceSimulation
from tests.unit.tools.simulate.files import chosen, cluster, fleet, job

WORKERS = cluster("ohio", 64, labels={"region": "us"}), cluster("oslo", labels={"region": "eu"})
FENCED = fleet(*WORKERS) | {"fences": {"health": "region=eu"}}
TO_OHIO = {names.PREFERRED_CLUSTERS: "ohio"}


def test_a_fence_in_the_fleet_file_holds_only_its_own_namespace(simulate):
    jobs = [job(namespace="health", annotations=TO_OHIO), job(annotations=TO_OHIO)]

    results = simulate(jobs, FENCED)

    assert chosen(results) == ["oslo", "ohio"]
    assert 'fence "region=eu"' in results[0].placement.clusters[1].reason


def test_a_namespace_among_the_jobs_overrides_it(simulate, notes):
    namespace = new(NAMESPACES, "health")
    namespace["metadata"]["annotations"] = {names.CLUSTER_SELECTOR: "region=us"}

    assert chosen(simulate([job(namespace="health"), namespace], FENCED)) == ["ohio"]
    assert notes == []


@pytest.mark.parametrize("selector", ["", "region=eu,"])
def test_an_invalid_fence_is_an_error_with_its_key(simulate, selector):
    with pytest.raises(ConfigurationError, match=r"fences\.health"):
        simulate(job(), fleet(*WORKERS) | {"fences": {"health": selector}})


def test_a_trace_waits_for_room_inside_the_fence(write, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("name,submitSeconds,runSeconds,cpu\na,0,100,4\nb,0,100,4\n")
    files = {"trace_file": trace, "fleet_file": write(FENCED)}

    report = TraceSimulation(**files, options=Options(), namespace="health", note=print).run()

    assert [each.cluster for each in report.result.jobs] == ["oslo", "oslo"]
