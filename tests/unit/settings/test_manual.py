"""The manual and config/samples say what the models do."""

import re
from pathlib import Path

import pytest
import yaml

import dispatcher
from dispatcher import yamltree
from dispatcher.kueue.keys import ANNOTATIONS
from dispatcher.settings import documents
from dispatcher.settings.configuration import Configuration, ExecSettings
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.loader import apply_file, check
from dispatcher.settings.placement import Plugins, Profile

ROOT = Path(__file__).parents[3]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


MANUAL = page("configuration")


def flatten(mapping, prefix=""):
    for key, value in mapping.items():
        if value and isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_every_key_is_listed_with_its_default():
    pages = "".join(map(page, ("configuration", "estimators", "descheduler", "remote-pods")))
    tables = re.findall(r"^\| Key \| Default \|.*?\n\n", pages, re.MULTILINE | re.DOTALL)
    listed = dict(re.findall(r"^\| `(.+?)` \| `(.+?)` \|", "".join(tables), re.MULTILINE))
    defaults = flatten(Configuration().model_dump(mode="json"))
    assert {key: str(yaml.safe_load(text)) for key, text in listed.items()} == {
        key: str(value) for key, value in defaults
    }


@pytest.mark.parametrize(
    ("model", "name"),
    [(Profile, "placement"), (Plugins, "placement"), (ExecSettings, "connecting")],
)
def test_every_key_inside_a_list_is_named(model, name):
    keys = [field.alias for field in model.model_fields.values()]

    assert [key for key in keys if not re.search(rf"`{key}`|\b{key}:", page(name))] == []


def test_every_option_is_named():
    options = {name for name in dispatcher.__all__ if name.startswith("with_")}

    assert set(re.findall(r"`(with_\w+)", MANUAL)) == options


def test_the_limits_are_those_in_force():
    prose = " ".join(MANUAL.split())

    assert f"{documents.MAX_BYTES >> 20} MiB and {yamltree.MAX_DEPTH} levels" in prose
    assert f"{yamltree.MAX_VALUES:,} keys and values, and {yamltree.MAX_CHARACTERS >> 20} " in prose


@pytest.mark.parametrize(("key", "rule"), ANNOTATIONS.items())
def test_every_annotation_is_listed_with_its_place_and_limit(key, rule):
    for place in rule.places:
        row = rf"^\| [^|]*`{key}`[^|]* \| {place} \| {rule.max_length} \|"
        assert re.search(row, MANUAL, re.MULTILINE)


def test_the_example_loads_and_its_mistake_reads_as_shown(load):
    example, message = re.findall(r"```\w+\n(.*?)\n```", MANUAL, re.DOTALL)
    assert load(example).worker_lost_timeout == 5400
    with pytest.raises(ConfigurationError) as caught:
        load(example.replace("spillAfter", "spilAfter"))
    assert str(caught.value) == message.replace("dispatcher.yaml", "1.yaml")


@pytest.mark.parametrize(
    "sample", sorted((ROOT / "config" / "samples").glob("*.yaml")), ids=lambda p: p.name
)
def test_samples_load(sample):
    configuration = apply_file(Configuration(), sample)
    check(configuration)
    assert configuration.model_dump() != Configuration().model_dump()
