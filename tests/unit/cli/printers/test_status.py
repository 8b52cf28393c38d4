"""What `status` prints."""

import anyio
import pytest
import yaml
from rich.console import Console

from dispatcher.cli.printers import status
from dispatcher.cli.printers.status import amount
from dispatcher.kueue.pods_record import PodTrouble, TroubleCode
from dispatcher.sandbox.kueue_standin.status import finished
from dispatcher.tools.status.heartbeats import Heartbeats
from tests.support.fleet_model import (
    FORBIDDEN,
    checked,
    fleet_with_a_queue,
    heartbeats,
    large_fleet,
    put,
    queued,
    running,
    small_fleet,
    with_pods,
)
from tests.support.waiting import eventually
from tests.unit.placement.objects import cluster_queue, local_queue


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


def test_waiting_jobs_come_in_the_queues_order_below_the_room_that_is_reserved(capsys):
    model = fleet_with_a_queue()

    status.print_status(model, "table")
    lines = words(capsys.readouterr().out)
    status.print_status(model, "yaml")
    jobs = yaml.safe_load(capsys.readouterr().out)["jobs"]
    model.other_workloads.healthy = False
    status.print_status(model, "table")

    assert lines[3] == (
        "east reserves cpu 8 in queue main for Job other/big, against jobs of priority below 9"
    )
    assert [line.split()[:4] for line in lines[-4:-1]] == [
        ["second", "Job", "Waiting", "2"],
        ["third", "Job", "Waiting", "3"],
        ["tune", "Job", "Waiting", "-"],
    ]
    assert {j["name"]: j["place"]["position"] for j in jobs if j["place"]} == {
        "second": 2,
        "third": 3,
    }
    assert words(capsys.readouterr().out)[-4].startswith("second Job Waiting >=1 ")


def test_a_pipe_gets_every_job_whole_and_no_control_character(capsys):
    model = large_fleet(status.LISTED_JOBS + 1)
    put(model.workloads, checked(queued("odd"), f"[red]\x1b[2J\n{'x' * 300}"))

    status.print_status(model, "table")

    output = capsys.readouterr().out
    assert output.count("job-") == status.LISTED_JOBS + 1
    assert f"[red]\\x1b[2J\\n{'x' * 300}.\n" in output
    assert "\x1b" not in output


def test_queues_get_rows_of_their_own_if_a_sum_would_hide_something(capsys):
    model = small_fleet()
    local_queues, cluster_queues = model.worker_queues["east"].informers.values()
    put(local_queues, local_queue("second", "small"))
    put(cluster_queues, cluster_queue(2, 2, name="small"))
    _, cluster_queues = model.worker_queues["west"].informers.values()
    put(cluster_queues, cluster_queue(4, 0, stopPolicy="Hold"))

    status.print_status(model, "table")

    assert words(capsys.readouterr().out)[1:7] == [
        "east Active 1 0 tier=spot",
        "queue main Active 2/8",
        "queue small Full 2/2",
        "west Active,Cordoned 0 1 gpu=a100:NoSchedule",
        "queue main Stopped 0/4",
        "west: ClusterQueue main has stopPolicy Hold",
    ]


def test_it_says_first_that_the_dispatcher_is_down_and_last_that_it_cannot_tell(capsys):
    model = small_fleet()
    model.heartbeats = heartbeats(after=46)
    status.print_status(model, "table")
    assert capsys.readouterr().out.startswith("The dispatcher has been down since")

    model.heartbeats = Heartbeats(error=FORBIDDEN)
    status.print_status(model, "table")
    assert words(capsys.readouterr().out)[-1].startswith("Cannot tell whether the dispatcher runs")


def test_a_narrow_terminal_shows_trouble_and_failures_among_many_jobs(capsys, monkeypatch):
    terminal = {"width": 80, "force_terminal": True, "color_system": None}
    monkeypatch.setattr(status, "console", lambda: Console(**terminal))
    model = large_fleet(2 * status.LISTED_JOBS)
    image = PodTrouble(TroubleCode.IMAGE, reason="ImagePullBackOff")
    killed = PodTrouble(TroubleCode.FAILED, container="main", reason="OOMKilled", exit_code=137)
    put(model.workloads, with_pods(running(queued("typo")), image, pending=1))
    put(model.workloads, finished(with_pods(running(queued("greedy")), killed), "Failed", ""))

    status.print_status(model, "table")

    lines = words(capsys.readouterr().out)
    first = lines.index("NAMESPACE JOB KIND STATE PLACE WORKER AGE") + 1
    assert lines[first].startswith("team typo Job Starting - east")
    assert "ImagePullBackOff" in lines[first + 1]
    assert "container main ended with exit code 137 (OOMKilled)" in " ".join(lines[-3:])
    assert lines[-1].startswith(f"and {status.LISTED_JOBS + 1} more")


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
