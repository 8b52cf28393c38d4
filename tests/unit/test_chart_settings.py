"""The chart's check of settings, held against the dispatcher's loader and a JSON Schema library."""

import copy
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from pydantic import ValidationError

from dispatcher.app.options import Options
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.loader import apply_file
from dispatcher.settings.schema import json_schema
from dispatcher.settings.section import Section
from dispatcher.settings.wasm import WasmArgs
from dispatcher.tools.config import effective_settings
from tests.support.chart import CHART, NO_KEYS, Refused, helm, render, the
from tests.unit.settings.headers import OURS, SCHEDULER

SCHEMA = json_schema()
SAMPLES = CHART.with_name("samples")
EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "command": "a", "env": [{"name": "A"}]}
WASM = {"name": "a", "args": {"guestURL": "builtin://cost"}}
SEEDS = [
    {},
    {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}},
    {"clusterProfile": {"accessProviders": [{"name": "a", "execConfig": EXEC}]}},
    {"placement": {"profiles": [{"plugins": {"score": {"enabled": [{"name": "a"}]}}}]}},
    {"placement": {"profiles": [{"pluginConfig": [WASM]}]}},
    *(
        {"adapters": {"custom": [{"name": "A.v1.b", **keys}]}}
        for keys in (
            {"failedWhen": {"condition": "A"}},
            {"suspend": {"field": "spec.a", "value": 0}},
            {"timeLimit": {"cel": "1"}},
            {"podSets": "[]", "failedWhen": {"condition": "A"}, "podFields": [{}]},
        )
    ),
]
"""Small valid settings that between them have every section."""
VALUES = (None, "", "a", "7", "oN", "1h30m", 0, 1.5, 2**31, True, ["a"], [1], {}, {"a": 1})
PROBLEMS = """
{{- $schema := .Files.Get "settings.schema.json" | mustFromJson }}
problems:
{{- range .Files.Get "documents.json" | mustFromJson }}
{{- $check := dict "defs" (get $schema "$defs") "schema" $schema "value" . "path" "" }}
- {{ include "dispatcher.problems" $check | toJson }}
{{- end }}
"""


def sections_in(value, path=()):
    if isinstance(value, Section):
        yield type(value), path
        for name, field in type(value).model_fields.items():
            yield from sections_in(getattr(value, name), (*path, field.alias))
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from sections_in(item, (*path, index))
    elif isinstance(value, dict) and WasmArgs.recognises(value):
        yield WasmArgs, path


def changed(seed, path, key, value):
    settings = section = copy.deepcopy(seed)
    for step in path:
        section = section[step] if isinstance(step, int) else section.setdefault(step, {})
    section[key] = value
    return settings


def problems_of(many_settings, folder):
    """What the chart finds in each, from one run of helm."""
    (folder / "templates").mkdir()
    for file in "Chart.yaml", "settings.schema.json", "templates/_schema.tpl":
        shutil.copy(CHART / file, folder / file)
    (folder / "templates" / "problems.yaml").write_text(PROBLEMS)
    header = yaml.safe_load(OURS)
    (folder / "documents.json").write_text(json.dumps([header | each for each in many_settings]))
    return yaml.load(helm("template", folder), yaml.CSafeLoader)["problems"]


def loads(settings):
    try:
        return bool(Configuration.model_validate(settings, context=Path("/config")))
    except ValidationError:
        return False


def keywords_in(schema):
    if isinstance(schema, dict):
        yield from schema
        for keyword, inner in schema.items():
            if keyword in ("$defs", "properties"):
                inner = list(inner.values())
            if keyword not in ("default", "patternProperties"):
                for each in inner if isinstance(inner, list) else [inner]:
                    yield from keywords_in(each)


def test_the_charts_schema_is_the_dispatchers():
    is_current = json.loads((CHART / "settings.schema.json").read_text()) == SCHEMA

    assert is_current, "config/chart/settings.schema.json is stale: run `make generate`"


def test_the_chart_knows_every_keyword_of_the_schema():
    template = (CHART / "templates" / "_schema.tpl").read_text()
    known = re.findall(r'schema(?:\.| ")(\$?\w+)', template)
    annotations = {"$schema", "default", "description", "format", "title"}

    assert set(keywords_in(SCHEMA)) - annotations - {*known, "then", "else"} == set()


def test_every_key_is_judged_as_the_schema_says_and_whatever_loads_is_accepted(tmp_path):
    places = {}
    for seed in SEEDS:
        for section, path in sections_in(Configuration.model_validate(seed)):
            places.setdefault(section, (seed, path))
    assert SCHEMA["$defs"].keys() - {each.__name__ for each in places} == {"JsonValue"}, "add seeds"
    mutations = [
        changed(*place, field.alias, value)
        for section, place in places.items()
        for field in section.model_fields.values()
        for value in VALUES
    ]
    misspelt = [changed(*place, "misspelt", None) for place in places.values()]
    library, header = Draft202012Validator(SCHEMA), yaml.safe_load(OURS)

    found = problems_of(mutations + misspelt, tmp_path)

    for settings, problems in zip(mutations + misspelt, found, strict=True):
        assert library.is_valid(header | settings) == (not problems), (settings, problems)
        assert not (problems and loads(settings)), (settings, problems)
    assert all(".misspelt: unknown key; use one of" in each for each in found[len(mutations) :])


def test_each_mistake_is_named_with_its_path_and_no_value():
    text = """
adapters: {custom: [{plural: runs}, {use: argo, suspend: {feild: spec.a, value: 1}}]}
dependencies: {secrets: hunter2}
estimator: {port: 70000, enabled: hunter2}
gcInterval: 15
namespace: 7
placement: {stepSize: hunter2, profiles: [{plugins: {score: {enable: []}}}]}
"""
    with pytest.raises(Refused) as refusal:
        render(configFile=OURS + text)

    assert re.findall(r"^  (.*)", str(refusal.value), re.MULTILINE) == [
        "adapters.custom[0].name: is required",
        "adapters.custom[1].suspend.feild: unknown key; use one of field, value",
        "adapters.custom[1].suspend.field: is required",
        "dependencies.secrets: must be one of Never, OptIn, Always",
        "estimator.enabled: must be true or false",
        "estimator.port: must be at most 65535",
        "gcInterval: must be a duration of zero or more with its unit, such as 90s or 1h30m",
        "namespace: must be text; put it in quotes",
        "placement.profiles[0].plugins.score.enable: unknown key; use one of disabled, enabled",
        "placement.stepSize: must be a whole number",
    ]


FILES = {
    **{file.name: file.read_text() for file in sorted(SAMPLES.glob("*.yaml"))},
    "comments": "# Nothing yet\n",
    "all defaults": json.dumps(effective_settings(Options())),
    "all nulls": OURS + "".join(f"{each.alias}:\n" for each in Configuration.model_fields.values()),
    "kube-scheduler's": SCHEDULER + "parallelism: 4\n"
    "profiles: [{percentageOfNodesToScore: 5, plugins: {multipoint: {disabled: [{name: '*'}]}}}]",
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_file_means_through_the_chart_what_it_means_to_the_dispatcher(text, tmp_path):
    def settings_in(text):
        (tmp_path / "file.yaml").write_text(text)
        the_charts = {"health": True, "metrics": True, "webhook": True}
        the_charts |= {"adapters": {"enabled"}, "placement": {"plugin_cache_dir"}}
        return apply_file(Configuration(), tmp_path / "file.yaml").model_dump(exclude=the_charts)

    objects = render(configFile=text, webhook=NO_KEYS)

    assert settings_in(the(objects, "ConfigMap")["data"]["dispatcher.yaml"]) == settings_in(text)
