"""Fleet and job files as people save them."""

import json

import pytest
import yaml

from dispatcher import ConfigurationError
from dispatcher.settings.documents import MAX_BYTES
from tests.unit.settings.test_documents import doubling
from tests.unit.tools.simulate.files import chosen, cluster, fleet, job

JOB = job(pods=3, cpu="2")
FLEET = fleet(cluster("small", cpu=5), cluster("large", cpu=6))
WAYS = {
    "mark": lambda value: "\ufeff" + yaml.safe_dump(value),
    "crlf": lambda value: yaml.safe_dump(value).replace("\n", "\r\n"),
    "json": lambda value: json.dumps(value, indent="\t"),
    "empty documents": lambda value: f"---\n# nothing\n---\n{yaml.safe_dump(value)}---\n",
    "merge key": lambda value: f"<<: [&all {json.dumps(value)}, *all]",
    "other quotes": lambda value: (
        yaml.safe_dump(value).replace("cpu: '2'", "cpu: 2").replace("cpu: 6", "cpu: '6'")
    ),
}


@pytest.mark.parametrize("save", WAYS.values(), ids=WAYS)
def test_they_load_alike(simulate, save):
    assert chosen(simulate(save(JOB), save(FLEET))) == ["large"]


@pytest.mark.parametrize("spec", ["{parallelism: '4',", "{parallelism: '4', completions: 8,"])
def test_a_count_in_quotes_is_named_with_its_line(simulate, spec):
    template = json.dumps(JOB["spec"]["template"])
    text = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\n"
    text += f"spec: {spec} template: {template}}}"

    with pytest.raises(ConfigurationError, match=r":4: spec.parallelism: must be a number without"):
        simulate(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * (MAX_BYTES + 1), "at most 4 MiB"),
        ("[" * 100 + "]" * 100, ":1: nesting may be at most 64"),
        (doubling("x", "[*, *]", 40), r":\d+: with its aliases expanded"),
    ],
    ids=["size", "depth", "aliases"],
)
def test_the_limits_hold_for_both(simulate, text, cause):
    for files in (text, FLEET), (JOB, text):
        with pytest.raises(ConfigurationError, match=cause):
            simulate(*files)
