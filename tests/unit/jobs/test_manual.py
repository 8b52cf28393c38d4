"""The pages on adapters and kinds say what the code does."""

import re
from pathlib import Path

import yaml

import dispatcher_adapters
from dispatcher import (
    Autoscaler,
    JobAdapter,
    ManagedByAdapter,
    PodSetsAdapter,
    ServingAdapter,
    check_adapter,
)
from dispatcher.jobs.conformance.checks import CHECKS
from dispatcher.settings.custom_adapter import CustomAdapter, StatusTest

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "adapters" / "example"
MANUAL = "".join((ROOT / "docs" / p).read_text() for p in ("adapters.md", "adapter-reference.md"))


def test_every_built_in_kind_is_listed():
    page = (ROOT / "docs" / "kinds.md").read_text()
    section = page.partition("## Built-in kinds")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`([\w.-]+/\w+|[a-z]+)`", section)) - {"deployment"}

    assert listed == {
        getattr(dispatcher_adapters, name).name for name in dispatcher_adapters.__all__
    }


def test_every_key_member_and_check_is_named():
    models = CustomAdapter, StatusTest
    classes = JobAdapter, ManagedByAdapter, PodSetsAdapter, ServingAdapter, Autoscaler
    keys = [field.alias for model in models for field in model.model_fields.values()]
    members = [name for each in classes for name in vars(each) if not name.startswith("_")]

    assert [n for n in (*keys, *members, *CHECKS) if not re.search(rf"`{n}[`( ]", MANUAL)] == []


def test_the_manual_quotes_the_example():
    declared, *_ = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    [written] = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)

    assert declared == (EXAMPLE / "dispatcher.yaml").read_text()
    assert written in (EXAMPLE / "renderjob" / "adapter.py").read_text()


def test_the_examples_yaml_has_ten_lines_and_conforms():
    text = (EXAMPLE / "dispatcher.yaml").read_text()
    [entry] = yaml.safe_load(text)["adapters"]["custom"]
    statuses = {name: {"phase": name.title()} for name in ("running", "succeeded", "failed")}

    assert len(text.splitlines()) == 10
    check_adapter(entry, yaml.safe_load((EXAMPLE / "sample.yaml").read_text()), **statuses)
