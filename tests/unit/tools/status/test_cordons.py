import pytest

from dispatcher.cli.printers.explain import print_explanation
from dispatcher.cli.printers.status import print_status
from dispatcher.controllers.drain import DrainNotice
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.workload import Workload
from dispatcher.tools.status.cordons import drain_note
from dispatcher.tools.status.explain import Explanation
from tests.support.fleet_model import cluster, event, put, queued, running, small_fleet
from tests.unit.cli.printers.test_status import words
from tests.unit.controllers.workload.decision.objects import with_condition

DRAIN = Cordon("New [bold]fans", 3600)
IN_WORDS = "east: Draining, and jobs that may move are evicted from 1970-01-01 01:00:00 UTC"
TRAIN = running(queued("train"))


def east(cordon, edits=None):
    taint = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
    return cluster("east", annotations=taint | cordon.as_annotations() | (edits or {}))


def told(cordon, second=0, worker="east", attempt=0):
    notice = DrainNotice(worker, ("", attempt), cordon)
    found = event(TRAIN, "WorkerDrain", f"note {second}", f"2020-01-01T00:00:0{second}.000000Z")
    found["metadata"]["annotations"] = notice.annotations
    return found


@pytest.mark.parametrize(
    ("workload", "events", "note"),
    [
        (TRAIN, [told(DRAIN, 2), told(None, 1), told(DRAIN)], "note 2"),
        (TRAIN, [told(None, 1), told(DRAIN)], ""),
        (TRAIN, [told(DRAIN, worker="west")], ""),
        (TRAIN, [told(DRAIN, attempt=1)], ""),
        (with_condition(TRAIN, "Finished"), [told(DRAIN)], ""),
    ],
)
def test_an_owner_reads_the_latest_notice_while_it_is_about_this_run(workload, events, note):
    assert drain_note(Workload(workload), events, None) == note


@pytest.mark.parametrize(
    ("worker", "note"),
    [
        (east(DRAIN), "note 0"),
        (east(Cordon("", 3600)), IN_WORDS),
        (east(Cordon()), ""),
        (cluster("east"), ""),
    ],
)
def test_the_workers_own_annotations_overrule_a_notice(worker, note):
    assert drain_note(Workload(TRAIN), [told(DRAIN)], {ObjectKey("", "east"): worker}) == note


@pytest.mark.parametrize(
    ("worker", "state", "line"),
    [
        (east(DRAIN), "Draining", f"{IN_WORDS}: New [bold]fans"),
        (east(Cordon("Dusty")), "Cordoned", "east: Cordoned: Dusty"),
        (east(DRAIN, {names.DRAIN_DEADLINE: "soon"}), "Cordoned", "east: No job is evicted, as"),
    ],
)
def test_status_has_the_deadline_and_the_reason(capsys, worker, state, line):
    model = small_fleet()
    put(model.clusters, worker)

    print_status(model, "table")

    lines = words(capsys.readouterr().out)
    assert lines[1].startswith(f"east Active,{state} ")
    assert lines[3].startswith(line)


async def test_explain_has_them_too(capsys):
    model, key = small_fleet(), ObjectKey("team", "train")
    put(model.clusters, east(DRAIN))

    print_explanation(Explanation([(model.jobs[key], await model.details(key))]), "table")

    assert f"{IN_WORDS}: New [bold]fans" in " ".join(capsys.readouterr().out.split())
