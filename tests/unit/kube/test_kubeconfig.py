import base64
import os
import traceback

import pytest
import yaml

from dispatcher.kube import kubeconfig
from dispatcher.kube.credentials import CredentialFiles, Credentials
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig import Kubeconfig, find_endpoint

SECRET = "s3cr3t"


def config(name="one", user=None, **cluster):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": "me"}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.test/", **cluster}}],
        "users": [{"name": "me", "user": user or {"token": f"{SECRET}-{name}"}}],
    }


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(content))
    return path


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        monkeypatch.delenv(name, raising=False)


def test_the_first_file_to_set_something_wins(tmp_path, monkeypatch):
    files = [tmp_path / "absent", *(save(tmp_path / name, config(name)) for name in ("one", "two"))]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert find_endpoint().server == "https://one.test"
    other = find_endpoint(context="two")
    assert (other.server, other.credentials) == ("https://two.test", Credentials(f"{SECRET}-one"))


def test_a_given_path_comes_before_the_variable_and_that_before_home(tmp_path, monkeypatch):
    save(tmp_path / ".kube" / "config", config("home"))
    assert find_endpoint().server == "https://home.test"
    monkeypatch.setenv("KUBECONFIG", str(save(tmp_path / "variable", config("variable"))))
    assert find_endpoint().server == "https://variable.test"
    assert find_endpoint(save(tmp_path / "given", config("given"))).server == "https://given.test"
    with pytest.raises(BadCredentials, match=r"cannot read .*absent: No such file"):
        find_endpoint(tmp_path / "absent")


def test_a_pod_uses_its_service_account(tmp_path, monkeypatch):
    with pytest.raises(BadCredentials, match=r"no kubeconfig at .*config, and this is not a pod"):
        find_endpoint()
    (tmp_path / "ca.crt").write_text("authority")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    endpoint = find_endpoint()
    assert (endpoint.server, endpoint.ca) == ("https://[::1]:443", b"authority")
    assert endpoint.credentials == CredentialFiles(token=tmp_path / "token")


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "ca").write_text("authority")
    content = config(user={"tokenFile": "token"}, **{"certificate-authority": "ca"})
    endpoint = find_endpoint(save(tmp_path / "config", content))
    assert (endpoint.ca, endpoint.credentials.token) == (b"authority", tmp_path / "token")


@pytest.mark.parametrize(("command", "resolved"), [("login", "login"), ("./login", "{}/login")])
def test_a_command_is_told_of_its_cluster(tmp_path, command, resolved):
    ca = {"certificate-authority-data": base64.b64encode(b"authority").decode()}
    extensions = [{"name": kubeconfig.EXEC_EXTENSION, "extension": {"audience": "x"}}]
    plugin = {"apiVersion": "v1", "command": command, "env": None, "provideClusterInfo": True}
    content = config(user={"exec": plugin}, extensions=extensions, **ca)
    source = find_endpoint(save(tmp_path / "config", content)).credentials
    assert source.command == resolved.format(tmp_path)
    assert source.cluster_info == {"server": "https://one.test/", "config": {"audience": "x"}, **ca}


@pytest.mark.parametrize(
    ("context", "cause"),
    [("bare", "'bare' names no cluster"), ("old", "exec needs both apiVersion and command")],
)
def test_an_incomplete_entry_matters_only_when_it_is_chosen(tmp_path, context, cause):
    content = config()
    content["users"].append({"name": "old", "user": {"exec": {"command": "login"}}})
    content["contexts"] += [
        {"name": "bare", "context": {"cluster": "", "user": "", "namespace": "dev"}},
        {"name": "old", "context": {"cluster": "one", "user": "old"}},
    ]
    path = save(tmp_path / "config", content)

    assert find_endpoint(path).server == "https://one.test"
    with pytest.raises(BadCredentials, match=cause):
        find_endpoint(path, context)


def test_no_repr_shows_a_secret():
    content = config(**{"proxy-url": f"http://me:{SECRET}@proxy.test"})
    parsed = Kubeconfig.parse(yaml.safe_dump(content).encode())
    assert SECRET not in f"{parsed} {parsed!r} {parsed.select()} {parsed.endpoint()}"


ALIAS_BOMB = "a0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"a: b\ntoken: {SECRET}: x", "not valid YAML at line 2"),
        (f"token: *{SECRET}", "not valid YAML at line 1"),
        (ALIAS_BOMB, "not valid YAML"),
        ("[" * 100_000, "not valid YAML"),
        ("#" * (kubeconfig.MAX_BYTES + 1), "larger than 1 MiB"),
        (SECRET, "top level is missing or malformed"),
        ("", "no current-context"),
        (config() | {"current-context": "other"}, "no context 'other'"),
        (config() | {"clusters": None}, "no cluster 'one'"),
        (config() | {"users": []}, "no user 'me'"),
        (config(user={"token": [SECRET]}), "users.0.user.token is missing or malformed"),
        (config(user={"token": f"{SECRET}\nx"}), "cannot go in a header"),
        (
            config(user={"client-key-data": f"{SECRET}=x"}),
            "client-key-data is missing or malformed",
        ),
        (config(user={"username": "me", "password": SECRET}), "not supported"),
        (config(server=f"https://me:{SECRET}@one.test"), "not an address"),
        (config(server=f"https://one.test?token={SECRET}"), "not an address"),
        (config(server="https://one.test:port"), "not an address"),
        (config(**{"certificate-authority": "a\0b"}), "not a valid path"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_cause_and_quote_no_secret(content, message):
    text = content if isinstance(content, str) else yaml.safe_dump(content)
    with pytest.raises(BadCredentials, match=message) as caught:
        Kubeconfig.parse(text.encode()).endpoint()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
