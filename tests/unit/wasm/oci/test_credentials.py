import json
import os

import pytest

from dispatcher.settings.wasm import OciReference
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.oci.credentials import RegistryLogin, find_login
from tests.support.registry import encoded

HOST = "registry.example.com"
ADA = {"auth": encoded("ada", "with:colon")}


@pytest.fixture
def find(docker_config):
    def find(**config):
        (docker_config / "config.json").write_text(json.dumps(config))
        return find_login(OciReference.parse(f"oci://{HOST}/team/cost:v1"))

    return find


@pytest.fixture
def helper(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        (program := tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}")
        program.chmod(0o700)

    return install


@pytest.mark.parametrize(
    "key", [HOST, f"https://{HOST}", f"https://{HOST}/v1/", f"{HOST}/team", "*.example.com"]
)
@pytest.mark.parametrize("entry", [ADA, {"username": "ada", "password": "with:colon"}])
def test_an_entry_is_found_however_it_is_written(find, key, entry):
    assert find(auths={key: entry}) == RegistryLogin("ada", "with:colon")


@pytest.mark.parametrize(
    "key", ["example.com", f"a.{HOST}", f"{HOST}:5000", f"{HOST}/tea", "*.com", f"{HOST}.*"]
)
def test_anothers_credentials_are_not_used(find, key):
    assert find(auths={key: ADA}) is None


def test_the_narrowest_entry_wins(find):
    keys = ["*.example.com", HOST, f"{HOST}/team"]
    while keys:
        entries = {key: {"username": key, "password": "a"} for key in keys}
        assert find(auths=entries).username == keys.pop()


def test_a_helper_is_asked_about_the_registry(find, helper):
    helper("echo", """[ "$1" = get ] && echo '{"Username": "'"$(cat)"'", "Secret": "a"}'""")
    helper("token", """echo '{"Username": "<token>", "Secret": "a"}'""")
    helper("empty", "exit 1")

    assert find(auths={HOST: {}}, credsStore="echo") == RegistryLogin(HOST, "a")
    assert find(auths={HOST: ADA}, credHelpers={HOST: "token"}).identity_token == "a"
    assert find(auths={HOST: ADA}, credsStore="absent").username == "ada"
    assert find(credsStore="empty") is None


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"auths": ["s3cret"]}, "is not in the form that `docker login` writes"),
        ({"auths": {HOST: {"auth": "s3cret"}}}, "is not in the form that `docker login` writes"),
        ({"credsStore": "absent"}, "cannot run docker-credential-absent"),
        ({"credsStore": "odd"}, "gave no credentials"),
    ],
)
def test_a_mistake_is_explained_without_its_secret(find, helper, config, problem):
    helper("odd", "echo s3cret")
    with pytest.raises(BadPlugin, match=problem) as caught:
        find(**config)
    assert "s3cret" not in str(caught.value)
