import re

import pytest

from dispatcher.settings.errors import ConfigurationError
from tests.unit.settings.headers import OURS

ENTRY = OURS + "adapters:\n  custom:\n  - name: Run.v1.a.example\n"
AT = "6: adapters.custom[0]."


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "managedby: spec.x",
            "6: adapters.custom[0].managedby: unknown key; did you mean managedBy",
        ),
        ("managedBy: managedBy", "6: adapters.custom[0].managedBy: must start with spec, as in"),
        ("managedBy: [spec, x]", "6: adapters.custom[0].managedBy: must be a path such as"),
        ("suspend: spec.*.x", "6: adapters.custom[0].suspend: must name one field"),
        ("drop: ['spec.a[0]']", "6: adapters.custom[0].drop[0]: must be names joined by dots"),
        ("drop: [metadata.name]", "6: adapters.custom[0].drop[0]: must be a label, an annotation"),
        (f"drop: [spec{'.a' * 32}]", "6: adapters.custom[0].drop[0]: may have at most 32 steps"),
        ("keep: [status]", "6: adapters.custom[0].keep[0]: must be a top-level field besides"),
        ("copyStatus: [phase]", "6: adapters.custom[0].copyStatus[0]: must start with status"),
        ("statusWithoutCopy: {a: 1}", "6: adapters.custom[0].statusWithoutCopy.a: must start with"),
        ("failedWhen: {}", "6: adapters.custom[0].failedWhen: needs one of condition, field"),
        ("failedWhen: {condition: A, values: [b]}", "6: adapters.custom[0].failedWhen: values go"),
        ("forward: [spec.managedBy]", "5: adapters.custom[0]: forward includes the field of mana"),
        (
            "failedWhen: {field: status.lost}\n    statusWithoutCopy: {status.lost: true}",
            "5: adapters.custom[0]: statusWithoutCopy sets a value that failedWhen looks for",
        ),
        ("podSets: 'job.spec.'", f"{AT}podSets: Syntax error"),
        (
            "podSets: jobs",
            f"{AT}podSets: undeclared reference to 'jobs' (at 1:1 in the expression)",
        ),
        ("podSets: sizeOf(job)", f"{AT}podSets: undeclared reference to 'sizeOf'"),
        ("podSets: variables.a", f"{AT}podSets: undeclared reference to 'variables.a'"),
        ("podSets: size(job)", f"{AT}podSets: must give a list, not int"),
        (f"podSets: '[{'1,' * 5000}1]'", f"{AT}podSets: may have at most 10,000 characters"),
        (f"podSets: '{'[' * 999}{']' * 999}'", f"{AT}podSets: Expression recursion limit"),
        ("podSets: '[]'", f"{AT}podSets: needs succeededWhen or failedWhen"),
        (
            "failedWhen:\n      cel: job.?a",
            "7: adapters.custom[0].failedWhen.cel: gives an optional",
        ),
        ("failedWhen: {cel: '1'}", f"{AT}failedWhen.cel: must give true or false, not int"),
        ("failedWhen: {cel: 'true'}", f"{AT}failedWhen.cel: is true for a status that has nothing"),
        ("failedWhen: {cel: job.a, status: false}", f"{AT}failedWhen: status goes with condition"),
        ("activeWhen: {cel: job.status.a}", f"{AT}activeWhen.cel: needs statusWithoutCopy"),
        (
            "activeWhen: {cel: job.status.a.b}\n    statusWithoutCopy: {status.a.b: true}",
            f"{AT}activeWhen.cel: is true for a status that has nothing but",
        ),
        (
            "variables:\n      a: variables.b\n      b: 1 +",
            "8: adapters.custom[0].variables.b: Syntax error",
        ),
        ("variables: {a: variables.b, b: variables.a}", f"{AT}variables.a: variable b depends on"),
        ("variables: {a-b: '1'}", f"{AT}variables.a-b: must be letters and digits"),
        ("set:\n      spec.a: b", "7: adapters.custom[0].set.spec.a: undeclared reference to 'b'"),
        ("set: {metadata.name: '1'}", f"{AT}set.metadata.name: must be a label, an annotation"),
        ("timeLimit: {cel: '1.5'}", f"{AT}timeLimit.cel: must give a whole number, not double"),
        ("timeLimit: limit", f"{AT}timeLimit: must start with spec"),
        ("heldBy: AbsentOperator", f"{AT}heldBy: needs podSets"),
        ("heldBy: Absent", f"{AT}heldBy: unknown value; did you mean AbsentOperator?"),
        ("heldBy: {field: spec.a}", f"{AT}heldBy.value: is required"),
        ("heldBy: {field: spec.a, value: [1]}", f"{AT}heldBy.value: must be text, a whole number,"),
        (
            "heldBy: {field: metadata.labels.a, value: true}",
            f"{AT}heldBy.value: must be text; put it in quotes",
        ),
        ("suspend: {field: status.a, value: 1}", f"{AT}suspend.field: must be a label, an annot"),
        ("readyWhen: {condition: Ready}", f"{AT}readyWhen: needs podSets"),
        ("plural: Runs", f"{AT}plural: must be in lower case"),
        ("use: nothing", f"{AT}use: no such adapter is installed"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_refused_with_its_line(load, line, message):
    with pytest.raises(ConfigurationError, match=f"^1.yaml:{re.escape(message)}"):
        load(f"{ENTRY}    {line}")


def test_a_kind_is_declared_once(load):
    with pytest.raises(ConfigurationError, match=r"^1.yaml:4: .*'Run.v1.a.example' is listed more"):
        load(ENTRY + "  - name: Run.v1.a.example")
