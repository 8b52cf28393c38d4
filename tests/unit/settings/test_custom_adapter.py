import re

import pytest

from dispatcher.settings.errors import ConfigurationError
from tests.unit.settings.headers import OURS

ENTRY = OURS + "adapters:\n  custom:\n  - name: Run.v1.a.example\n"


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
    ],
)
def test_a_mistake_is_refused_with_its_line(load, line, message):
    with pytest.raises(ConfigurationError, match=f"^1.yaml:{re.escape(message)}"):
        load(f"{ENTRY}    {line}")


def test_a_kind_is_declared_once(load):
    with pytest.raises(ConfigurationError, match=r"^1.yaml:4: .*'Run.v1.a.example' is listed more"):
        load(ENTRY + "  - name: Run.v1.a.example")
