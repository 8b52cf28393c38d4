"""What `explain` prints."""

import json

from dispatcher.cli.printers.explain import print_explanation
from dispatcher.kube.resources import ObjectKey
from dispatcher.tools.status.explain import Explanation
from tests.support.fleet_model import small_fleet
from tests.unit.cli.printers.test_status import words

TRAIN = ObjectKey("team", "train")


def test_explain_tells_the_same_as_text_and_as_json(capsys):
    model = small_fleet()
    explanation = Explanation([(model.jobs[TRAIN], model.details(TRAIN))], ["Not shown: events."])

    print_explanation(explanation, "table")
    lines = words(capsys.readouterr().out)
    print_explanation(explanation, "json")
    [job] = json.loads(capsys.readouterr().out)["jobs"]

    assert lines[:2] == ["Job team/train: Running", "It runs on east."]
    assert "west 300 LeastAllocated 0, cost 300; no room for cpu" in lines
    assert "c unreachable" in lines
    assert lines[-1] == "Not shown: events."
    assert (job["worker"], job["scores"][1]["total"]) == ("east", 300)
