"""docs/adapters.md says what the code does. tests/integration runs its tutorial."""

import re
from pathlib import Path

import yaml

import dispatcher_adapters
from dispatcher import JobAdapter, check_adapter
from dispatcher.jobs.conformance.checks import CHECKS
from dispatcher.settings.custom_adapter import CustomAdapter, StatusTest

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "adapters" / "example"
MANUAL = (ROOT / "docs" / "adapters.md").read_text()


def test_the_table_has_every_built_in_kind():
    table = MANUAL[: MANUAL.index("## Declarative")]
    adapters = (getattr(dispatcher_adapters, name) for name in dispatcher_adapters.__all__)

    assert set(re.findall(r"^\| `(.+?)` \| (\w+) \|", table, re.MULTILINE)) == {
        (adapter.name, adapter.resource.kind) for adapter in adapters
    }


def test_every_key_member_and_check_is_named():
    keys = [
        field.alias
        for model in (CustomAdapter, StatusTest)
        for field in model.model_fields.values()
    ]
    members = [name for name in vars(JobAdapter) if not name.startswith("_")]

    assert [n for n in (*keys, *members, *CHECKS) if not re.search(rf"`{n}[`(]", MANUAL)] == []


def test_the_tutorial_quotes_the_example():
    files = [f.read_text() for f in EXAMPLE.rglob("*") if f.suffix in (".py", ".toml", ".yaml")]
    blocks = re.findall(r"```(?:python|toml|yaml)\n(.*?)```", MANUAL, re.DOTALL)

    [not_quoted] = [block for block in blocks if not any(block in text for text in files)]

    assert not_quoted.startswith("integrations:")  # that one is Kueue's


def test_the_examples_yaml_has_ten_lines_and_conforms():
    text = (EXAMPLE / "dispatcher.yaml").read_text()
    [entry] = yaml.safe_load(text)["adapters"]["custom"]
    statuses = {name: {"phase": name.title()} for name in ("running", "succeeded", "failed")}

    assert len(text.splitlines()) == 10
    check_adapter(entry, yaml.safe_load((EXAMPLE / "sample.yaml").read_text()), **statuses)
