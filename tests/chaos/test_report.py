from collections import Counter
from dataclasses import replace

import pytest

from tests.chaos.judge import Verdict
from tests.chaos.report import Report
from tests.chaos.script import Kind

CLEAN = Report(jobs=1, verdict=Verdict(), faults=Counter(Kind))


def test_second_runs_that_a_partition_explains_are_shown_but_pass():
    report = replace(CLEAN, verdict=Verdict(excused={"chaos-000": "it started twice"}))

    assert report.problems == []
    assert "run twice after a long partition 1" in " ".join(report.table().split())


@pytest.mark.parametrize(
    ("finding", "words"),
    [
        ({"verdict": Verdict(lost={"chaos-000": "why"})}, "chaos-000 was lost: why"),
        ({"verdict": Verdict(run_twice={"chaos-000": "how"})}, "chaos-000 ran twice: how"),
        ({"verdict": Verdict(thrown_away={"chaos-000": "how"})}, "chaos-000 lost its work: how"),
        ({"leaked": ["Job chaos-000 on worker1"]}, "leaked: Job chaos-000"),
        ({"gaps": ["pods on worker1"]}, "may have missed events"),
        ({"mishaps": ["dispatcher 1 exited"]}, "dispatcher 1 exited"),
        ({"faults": Counter(set(Kind) - {Kind.PAUSE})}, f"never happened: {Kind.PAUSE}"),
    ],
)
def test_any_other_finding_fails_the_run(finding, words):
    [problem] = replace(CLEAN, **finding).problems

    assert words in problem
