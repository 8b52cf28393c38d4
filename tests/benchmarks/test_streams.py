"""A small run of the benchmark of followed logs. It asserts counts, never timings."""

import sys

import pytest

from benchmarks.scale.scenarios import Sizes
from benchmarks.streams import report, run

LOGS = 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
async def test_jobs_start_beside_logs_that_flow_and_one_that_stalls():
    figures = await run("firehose", LOGS, Sizes(workers=2, jobs=40, calm_seconds=0.2))

    assert figures["lines_a_second"] > 0
    assert figures["firehose_lines_a_second"] > 0
    assert 0 < figures["stalled_mb"] < 24  # nearly all in the buffers of the stub and the reader
    without = figures | {"jobs_a_second": 2 * figures["jobs_a_second"]}
    slower, memory, _ = report({"none": [without], "firehose": [figures]}, LOGS).rows
    assert (slower.figure, slower.verdict, memory.verdict) == (50, "missed", "met")
