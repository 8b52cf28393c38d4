"""What `status` prints."""

import anyio
import pytest
import yaml

from dispatcher.cli.printers import status
from dispatcher.cli.printers.status import amount
from tests.support.fleet_model import checked, large_fleet, put, queued, small_fleet
from tests.support.waiting import eventually


def words(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_status_lists_workers_and_then_live_jobs_with_waiting_ones_first(capsys):
    status.print_status(small_fleet(), "table")

    lines = words(capsys.readouterr().out)
    assert lines[:5] == [
        "WORKER STATUS RUNNING WAITING CPU LABELS,TAINTS",
        "east Active 1 0 2/8 tier=spot",
        "west Active,Cordoned 0 1 4/4 gpu=a100:NoSchedule",
        "",
        "Jobs in namespace team: 1 waiting, 1 running, 1 succeeded",
    ]
    assert [line.split()[0] for line in lines[5:]] == ["JOB", "tune", "train"]
    assert lines[6].endswith("insufficient unused quota.")


def test_a_pipe_gets_every_job_whole_and_no_control_character(capsys):
    model = large_fleet(status.LISTED_JOBS + 1)
    put(model.workloads, checked(queued("odd"), f"[red]\x1b[2J\n{'x' * 300}"))

    status.print_status(model, "table")

    output = capsys.readouterr().out
    assert output.count("job-") == status.LISTED_JOBS + 1
    assert f"[red]\\x1b[2J\\n{'x' * 300}.\n" in output
    assert "\x1b" not in output


async def test_watching_prints_a_document_for_each_change(capsys):
    model, printed = small_fleet(), []

    def documents():
        printed.append(capsys.readouterr().out)
        return list(yaml.safe_load_all("".join(printed)))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(status.follow_status, model, "yaml")
        await eventually(documents)
        put(model.workloads, queued("new"))
        first, second = await eventually(documents, lambda found: len(found) == 2)
        tasks.cancel_scope.cancel()

    assert (len(first["jobs"]), len(second["jobs"])) == (3, 4)
    assert first["workers"][0]["quota"] == {"cpu": {"used": 2, "capacity": 8}}


@pytest.mark.parametrize(
    ("resource", "value", "spelled"),
    [
        ("cpu", 0, "0"),
        ("cpu", 2048, "2048"),
        ("cpu", 0.25, "0.25"),
        ("memory", 1.5 * 2**30, "1.5Gi"),
    ],
)
def test_amounts(resource, value, spelled):
    assert amount(resource, value) == spelled
