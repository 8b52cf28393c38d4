"""The other examples, and the SDKs' own unit tests, which need no wasm."""

import pytest

from dispatcher.placement import PluginError
from tests.support import guests
from tests.support.placing import fleet, give_quota, job, verdicts

each_language = pytest.mark.parametrize("language", ["rust", "go"])
DEADLINE = "example.com/deadline-seconds"


@each_language
def test_data_locality_scores_by_share_or_requires_all(load, language):
    module = guests.example(language, "data-locality")
    images, text = {"dataset.example.com/images": ""}, {"dataset.example.com/text": ""}
    clusters = fleet(both=images | text, one=images, none={})
    reader = job(annotations={"example.com/datasets": "images, text"})

    assert verdicts(load(module), clusters, reader) == {"both": 100, "one": 50, "none": 0}
    strict = load(module, guestConfig={"required": True})
    assert verdicts(strict, clusters, reader) == {
        "both": 100,
        "one": "lacks dataset text",
        "none": "lacks dataset images",
    }
    assert verdicts(strict, clusters) == {"both": 0, "one": 0, "none": 0}


@each_language
def test_gpu_type_ranks_by_the_jobs_order_and_never_refuses_the_unknown(load, language):
    plugin = load(guests.example(language, "gpu-type"))
    clusters = fleet(H100={}, A100={}, T4={}, hidden={})
    for name in ("H100", "A100", "T4"):
        give_quota(clusters.worker(name), {"nvidia.com/gpu.product": name})

    assert verdicts(plugin, clusters, job(annotations={"example.com/gpu-types": "H100,A100"})) == {
        "H100": 100,
        "A100": 50,
        "T4": "has none of the job's GPU types",
        "hidden": 0,
    }
    assert set(verdicts(plugin, clusters).values()) == {0}


@each_language
def test_deadline_orders_by_the_latest_start_that_ends_in_time(load, language):
    module, created = guests.example(language, "deadline"), "1970-01-01T00:00:10Z"

    def latest_start(plugin, seconds=None, time_limit=None):
        annotations = {} if seconds is None else {DEADLINE: seconds}
        waiting = job(created=created, annotations=annotations, time_limit=time_limit)
        return plugin.queue_sort(waiting) / 1000 - 10

    assert latest_start(load(module)) == 24 * 3600
    assert latest_start(load(module, guestConfig={"seconds": 50, "namespaces": {"ci": 5}})) == 50
    plugin = load(module, guestConfig={"namespaces": {"team": 600}})
    assert latest_start(plugin) == 600
    assert latest_start(plugin, time_limit=100) == 500
    assert latest_start(plugin, "300", time_limit=100) == 200
    assert latest_start(plugin, time_limit=2**63 - 1) == 0
    for unreadable in ("", "soon", "-1", "1.5", str(2**32)):
        with pytest.raises(PluginError, match=f"^{DEADLINE} must be a whole number of seconds$"):
            latest_start(plugin, unreadable)


@pytest.mark.parametrize("folder", ["rust", "rust/examples"])
def test_rust_unit_tests_pass(folder):
    assert "... ok" in guests.cargo(guests.SDK / folder, "test")


def test_go_unit_tests_pass():
    assert "--- PASS" in guests.run_tool("go", ["go", "test", "-v", "./..."], guests.SDK / "go")


def test_sources_are_formatted():
    for folder in (guests.SDK, guests.ROOT / "tests/sdk/guests"):
        assert guests.run_tool("go", ["gofmt", "-l", "."], folder) == ""
        sources = [str(each) for each in folder.glob("**/src/lib.rs")]
        style = ["--edition=2024", f"--config-path={guests.SDK / 'rust'}"]
        guests.run_tool("rust", ["rustfmt", "--check", *style, *sources], folder)
