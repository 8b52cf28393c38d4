"""What `explain` prints."""

import json
from functools import partial

from rich.console import Console

from dispatcher.cli.printers import status
from dispatcher.cli.printers.explain import print_explanation
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.pods_record import PodTrouble, TroubleCode
from dispatcher.kueue.workload import Workload
from dispatcher.tools.status.explain import Explanation
from dispatcher.tools.status.jobs import details_of, view_of
from tests.support.fleet_model import admitted, fleet_with_a_queue, queued, small_fleet, with_pods
from tests.unit.cli.printers.test_status import words

TRAIN = ObjectKey("team", "train")


async def test_explain_tells_the_same_as_text_and_as_json(capsys):
    model = small_fleet()
    parts = [(model.jobs[TRAIN], await model.details(TRAIN))]
    explanation = Explanation(parts, ["Not shown: events."])

    print_explanation(explanation, "table")
    lines = words(capsys.readouterr().out)
    print_explanation(explanation, "json")
    [job] = json.loads(capsys.readouterr().out)["jobs"]

    assert lines[:2] == ["Job team/train: Running", "It runs on east."]
    assert "west 300 LeastAllocated 0, cost 300; no room for cpu" in lines
    assert "c unreachable" in lines
    assert lines[-1] == "Not shown: events."
    assert (job["worker"], job["scores"][1]["total"]) == ("east", 300)


async def test_a_waiting_job_has_its_place_its_room_and_its_time(capsys):
    model, key = fleet_with_a_queue(), ObjectKey("team", "second")
    explanation = Explanation([(model.jobs[key], await model.details(key))])

    print_explanation(explanation, "table")
    output = " ".join(capsys.readouterr().out.split())
    print_explanation(explanation, "json")
    [job] = json.loads(capsys.readouterr().out)["jobs"]

    for expected in (
        "Place 2 of 3, counting all jobs",
        "Reserved west reserves cpu 4 in queue main for Job team/second, against jobs",
        "Start By 2020-01-01 01:00:00 UTC. That follows from the time limits",
        "For others east reserves cpu 8 in queue main for Job other/big",
    ):
        assert expected in output
    assert job["place"] == {"position": 2, "ahead": 1, "counted": 3}
    assert job["queued"]["start_by"] == "2020-01-01T01:00:00Z"


def explained(capsys, workload):
    workload = Workload(workload)
    print_explanation(Explanation([(view_of(workload), details_of(workload, []))]), "table")
    return capsys.readouterr().out


def test_the_state_the_pods_and_what_to_do_come_before_the_scores(capsys):
    crash = PodTrouble(TroubleCode.CRASH_LOOP, 2, "train-0", "main", "OOMKilled", exit_code=137)
    no_node = PodTrouble(TroubleCode.UNSCHEDULABLE, 1, "train-2", message="0/3 nodes")

    output = explained(capsys, with_pods(admitted(queued()), crash, no_node, running=2, pending=1))

    lines = words(output)
    assert lines[: lines.index("History")] == [
        "Job team/train: Starting",
        "On east, 2 Pods are crashing (container main): OOMKilled, exit code 137.",
        "",
        "Pods: 2 crashing, 1 pending",
        "OOMKilled 2 Pods, such as train-0, container main, exit code 137",
        "Unschedulable train-2: 0/3 nodes",
        "",
        "Raise the memory request and limit of container main.",
        "To read its logs:",
        "dispatcher logs job/train -n team",
        "",
    ]
    assert output.index("History") < output.index("Scores") < output.index("Ruled out")


def test_a_workers_words_stay_text(capsys):
    odd = "[red]\x1b[2J:smile:\n"
    troubles = (PodTrouble(code, 1, odd, odd, odd, f"{code}{odd}", 1) for code in TroubleCode)

    output = explained(capsys, with_pods(admitted(queued()), *troubles))

    assert "\x1b" not in output
    assert output.count("[red]\\x1b[2J:smile:\\n") == output.count("[red]") > 10


def test_a_command_stays_on_one_line_in_a_narrow_terminal(capsys, monkeypatch):
    monkeypatch.setattr(status, "console", partial(Console, width=30))

    output = explained(capsys, with_pods(admitted(queued("nightly-report")), running=1))

    assert "  dispatcher logs job/nightly-report -n team\n" in output
