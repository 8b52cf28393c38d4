"""The schema and the loader agree."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from dispatcher import ConfigurationError
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.schema import json_schema
from tests.unit.settings.headers import KUEUE, OURS, SCHEDULER
from tests.unit.settings.test_manual import ROOT, flatten

SCHEMA = json_schema()
EDITOR = Draft202012Validator(SCHEMA)
VALUES = (None, "", "0", 0, 1, 7, "7", 7.0, True, "yes", "1h30m", "1.5s", ":80", "a", [], ["a"], {})


def test_it_is_a_schema_with_the_defaults_as_a_file_spells_them():
    Draft202012Validator.check_schema(SCHEMA)
    assert SCHEMA["$defs"]["PlacementSettings"]["properties"]["spillAfter"]["default"] == "5s"


def test_every_key_that_takes_a_value_is_described():
    sections = [SCHEMA["allOf"][0]["then"], *SCHEMA["$defs"].values()]
    undescribed = [
        key
        for section in sections
        for key, schema in section.get("properties", {}).items()
        if "description" not in schema and "$ref" not in schema.get("anyOf", [{}])[0]
    ]
    assert undescribed == ["apiVersion", "kind"]


def test_the_schedulers_v1beta3_is_refused_with_the_version_to_use(load):
    text = SCHEDULER.replace("/v1", "/v1beta3")
    with pytest.raises(ConfigurationError, match=r"apiVersion: must be kubescheduler\S+/v1 for"):
        load(text)
    assert not EDITOR.is_valid(yaml.safe_load(text))


def test_whatever_loads_under_any_key_is_accepted(load):
    loaded = 0
    for key, _ in flatten(Configuration().model_dump(mode="json")):
        for value in VALUES:
            for step in reversed(key.split(".")):
                value = {step: value}
            document = yaml.safe_load(OURS) | value
            try:
                load(json.dumps(document))
            except ConfigurationError:
                continue
            loaded += 1
            assert EDITOR.is_valid(document), document
    assert loaded > 100


@pytest.mark.parametrize(
    "text",
    [
        *(file.read_text() for file in sorted((ROOT / "config" / "samples").glob("*.yaml"))),
        "",
        KUEUE + "manageJobsWithoutQueueName: true",
        SCHEDULER + "parallelism: 4",
        OURS
        + "placement: {profiles: [{plugins: {multipoint: {enabled: [{name: a, weight: '2'}]}}}]}",
        OURS + "adapters: {custom: [{name: A.v1.b, suspend: spec.stop, drop: [spec.a], "
        "statusWithoutCopy: {status.active: 0}, activeWhen: {field: status.active}}]}",
        OURS + "adapters: {custom: [{use: tekton, drop: null}]}",
        OURS + "adapters: {custom: [{name: A.v1.b, failedWhen: {condition: A, status: false}}]}",
    ],
    ids=lambda text: text[-30:],
)
def test_whole_files_are_accepted(load, text):
    load(text)
    for document in yaml.safe_load_all(text):
        EDITOR.validate(document)


@pytest.mark.parametrize(
    "text",
    [
        "mode: Mirror",
        OURS.replace("v1alpha1", "v1"),
        OURS + "mode: mirror",
        OURS + "gcInterval: 15",
        OURS + "gcInterval: 1 minute",
        OURS + "placement: {spilAfter: 5s}",
        OURS + "placement: {stepSize: 0}",
        OURS + "placement: {dra: perhaps}",
        OURS + "webhook: {bindAddress: 9443}",
        OURS + "adapters: {custom: [{plural: runs}]}",
        OURS + "placement: {profiles: [{pluginConfig: [{name: a, args: {guestUrl: b}}]}]}",
    ],
    ids=lambda text: text[-30:],
)
def test_both_refuse_the_usual_mistakes(load, text):
    with pytest.raises(ConfigurationError):
        load(text)
    assert not EDITOR.is_valid(yaml.safe_load(text))
