import asyncio
import os
import subprocess
import sys
import traceback

import pytest
import yaml

from dispatcher.kube import kubeconfig_file
from dispatcher.kube.credentials import Credentials
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig import FILE_REREAD_SECONDS, Kubeconfig, find_rest_config
from tests.unit.kube.credentials import kubeconfig, save, shell

pytestmark = pytest.mark.usefixtures("bare_environment")

SECRET = "s3cr3t"


def config(name="one", user=None, **cluster):
    cluster = {"server": f"https://{name}.test/", **cluster}
    return kubeconfig(cluster, user or {"token": f"{SECRET}-{name}"}, name)


def test_the_first_file_to_set_something_wins(tmp_path, monkeypatch):
    files = [tmp_path / "absent", *(save(tmp_path / name, config(name)) for name in ("one", "two"))]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert find_rest_config().server == "https://one.test"
    other = find_rest_config(context="two")
    assert (other.server, other.credentials) == ("https://two.test", Credentials(f"{SECRET}-one"))


def test_a_given_path_comes_before_the_variable_and_that_before_home(tmp_path, monkeypatch):
    save(tmp_path / ".kube" / "config", config("home"))
    assert find_rest_config().server == "https://home.test"
    monkeypatch.setenv("KUBECONFIG", str(save(tmp_path / "variable", config("variable"))))
    assert find_rest_config().server == "https://variable.test"
    assert (
        find_rest_config(save(tmp_path / "given", config("given"))).server == "https://given.test"
    )
    with pytest.raises(BadCredentials, match=r"cannot read .*absent: No such file"):
        find_rest_config(tmp_path / "absent")


def test_a_pod_uses_its_service_account(tmp_path, monkeypatch):
    with pytest.raises(BadCredentials, match=r"no kubeconfig at .*config, and this is not a pod"):
        find_rest_config()
    monkeypatch.setattr("dispatcher.kube.kubeconfig.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    with pytest.raises(BadCredentials, match="token file does not exist"):
        find_rest_config()
    (tmp_path / "ca.crt").write_text("authority")
    (tmp_path / "token").write_text("t")
    rest_config = find_rest_config()
    assert (rest_config.server, rest_config.ca) == ("https://[::1]:443", b"authority")


def test_a_user_without_a_home_can_load_one():
    script = "import os; os.getuid = lambda: 54321; import dispatcher.kube.kubeconfig"
    homeless = {name: value for name, value in os.environ.items() if name != "HOME"}
    assert subprocess.run([sys.executable, "-c", script], env=homeless).returncode == 0


@pytest.mark.looptime
@pytest.mark.parametrize("is_pod", [False, True])
async def test_a_token_file_is_read_again_after_a_while_or_a_refusal(tmp_path, monkeypatch, is_pod):
    monkeypatch.setattr("dispatcher.kube.kubeconfig.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    (tmp_path / "ca.crt").write_text("authority")
    (file := tmp_path / "token").write_text("first\n")
    path = None if is_pod else save(tmp_path / "config", config(user={"tokenFile": "token"}))
    cache = find_rest_config(path).credential_cache
    first = await cache.get()
    file.write_text("second")
    assert await cache.get() == first == Credentials("first")
    await asyncio.sleep(FILE_REREAD_SECONDS)
    second = await cache.get()
    file.write_text("third")
    cache.discard(first)
    assert await cache.get() == second == Credentials("second")
    cache.discard(second)
    assert await cache.get() == Credentials("third")


@pytest.mark.parametrize(
    ("context", "cause"),
    [("bare", "'bare' names no cluster"), ("old", "exec.apiVersion is missing")],
)
def test_an_incomplete_entry_matters_only_when_it_is_chosen(tmp_path, context, cause):
    content = config()
    content["users"].append({"name": "old", "user": {"exec": {"command": "login"}}})
    content["contexts"] += [
        {"name": "bare", "context": {"cluster": "", "user": "", "namespace": "dev"}},
        {"name": "old", "context": {"cluster": "one", "user": "old"}},
    ]
    path = save(tmp_path / "config", content)

    assert find_rest_config(path).server == "https://one.test"
    with pytest.raises(BadCredentials, match=cause):
        find_rest_config(path, context)


OIDC = {"name": "oidc", "config": {"idp-issuer-url": "u", "client-id": "c", "id-token": SECRET}}


@pytest.mark.parametrize("user", [None, {"exec": shell(SECRET)}, {"auth-provider": OIDC}])
def test_no_repr_shows_a_secret(user):
    content = config(user=user, **{"proxy-url": f"http://me:{SECRET}@proxy.test"})
    parsed = Kubeconfig.parse(yaml.safe_dump(content).encode())
    assert SECRET not in f"{parsed} {parsed!r} {parsed.select()} {parsed.rest_config()}"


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
        ("#" * (kubeconfig_file.MAX_BYTES + 1), "larger than 1 MiB"),
        (SECRET, "top level is not a mapping"),
        (config() | {"users": [SECRET]}, "users are not a list of mappings"),
        ("", "no current-context"),
        (config() | {"current-context": "other"}, "no context 'other'"),
        (config() | {"clusters": None}, "no cluster 'one'"),
        (config() | {"users": []}, "no user 'me'"),
        (config(user={"token": [SECRET]}), "token is not text"),
        (config(user={"token": f"{SECRET}\nx"}), "cannot go in a header"),
        (
            config(user={"client-key-data": f"{SECRET}=x"}),
            "client-key-data is not base64",
        ),
        (config(user={"exec": SECRET}), "exec is malformed"),
        (config(user={"exec": shell("", args=SECRET)}), "exec.args is missing or malformed"),
        (config(user={"auth-provider": SECRET}), "auth-provider is malformed"),
        (config(user={"auth-provider": {"name": "azure"}}), "the only auth-provider is oidc"),
        (config(user={"as": f"{SECRET}\r\nx: y"}), "cannot go in a header"),
        (config(user={"as": "me", "as-groups": SECRET}), "as-groups is missing or malformed"),
        (config(user={"client-key": "absent"}), "cannot read absent: No such file"),
        (config(**{"insecure-skip-tls-verify": "false"}), "neither true nor false"),
        (config(server=f"https://me:{SECRET}@one.test"), "not an address"),
        (config(server=f"https://one.test?token={SECRET}"), "not an address"),
        (config(server="https://one.test:port"), "not an address"),
        (config(**{"certificate-authority": "a\0b"}), "not a valid path"),
        ("users:\n\t- name: a", "at line 2: YAML is indented with spaces"),
        (config(user={"tokenFile": "a\0b"}), "is not a valid path"),
        (config(user={"tokenFile": os.devnull}), "is empty"),
        (config(**{"tls-server-name": "\0"}), "has a control character"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_cause_and_quote_no_secret(content, message):
    text = content if isinstance(content, str) else yaml.safe_dump(content)
    with pytest.raises(BadCredentials, match=message) as caught:
        Kubeconfig.parse(text.encode()).rest_config()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
