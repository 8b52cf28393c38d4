import re

import pytest
import yaml

from dispatcher import ConfigurationError
from dispatcher.settings.wasm import OciReference
from tests.unit.settings.headers import OURS
from tests.unit.settings.test_schema import EDITOR

DIGEST = f"sha256:{'a' * 64}"


def with_args(*lines):
    head = "placement:\n  profiles:\n  - pluginConfig:\n    - name: a\n      args:\n"
    return OURS + head + "".join(f"        {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("registry.example.com/a/b.c:v1", ("registry.example.com", "a/b.c", "v1", "")),
        ("localhost/a", ("localhost", "a", "latest", "")),
        (f"[::1]:5000/a@{DIGEST}", ("[::1]:5000", "a", "", DIGEST)),
        (f"127.0.0.1:5000/a:V_1@{DIGEST}", ("127.0.0.1:5000", "a", "V_1", DIGEST)),
    ],
)
def test_a_reference_has_a_tag_or_a_digest(text, parts):
    reference = OciReference.parse(f"oci://{text}")

    assert reference == parts == OciReference.parse(str(reference))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("guestURL: oci://team/cost:v1", "guestURL: must start with a registry"),
        ("guestURL: oci://registry.example.com", "guestURL: must be oci://REGISTRY/NAME:TAG"),
        ("guestURL: oci://registry.example.com/Cost", "guestURL: must be oci://"),
        ("guestURL: oci://registry.example.com/a/../b", "guestURL: must be oci://"),
        ("guestURL: oci://registry.example.com/a?b", "guestURL: must be oci://"),
        ("guestURL: oci://registry.example.com/a@sha256:ab", "guestURL: must be oci://"),
        ("guestURL: oci://registry.example.com:99999/a", "guestURL: Port out of range"),
        ("guestURL: oci://ada:s3cret@registry.example.com/a", "guestURL: must be oci://"),
        ("guestURL: registry.example.com/a", "guestURL: must start with one of"),
        ("plainHttp: true", "plainHttp: unknown key; did you mean plainHTTP?"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, line, problem):
    text = with_args("guestConfig: {}", line)
    where = f":{len(text.splitlines())}: placement.profiles[0].pluginConfig[0].args."

    with pytest.raises(ConfigurationError, match=re.escape(where + problem)) as caught:
        load(text)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "lines",
    [
        ["guestURL: oci://registry.example.com/a", "plainHTTP: true", "failurePolicy: Ignore"],
        ["guestPath: a.wasm", "guestConfig: {a: [1]}", "logSeverity: '1'", "sha256: null"],
        ["anything: [that another plugin takes]"],
    ],
)
def test_the_loader_and_the_schema_accept_the_same_args(load, lines):
    load(text := with_args(*lines))
    EDITOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize("line", ["plainHTTP: 7", "pullSecret: a", "guestConfig: [a]"])
def test_the_loader_and_the_schema_refuse_the_same_args(load, line):
    text = with_args("guestURL: oci://registry.example.com/a", line)
    with pytest.raises(ConfigurationError):
        load(text)
    assert not EDITOR.is_valid(yaml.safe_load(text))
