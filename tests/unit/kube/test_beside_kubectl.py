"""Each form of kubeconfig and environment leads us where it leads kubectl, as the same user."""

import asyncio
import json
import os
import pty
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anyio
import pytest
import yaml
from aiohttp import web

from dispatcher.kube.client import Client
from dispatcher.kube.errors import KubeError
from dispatcher.kube.kubeconfig import find_rest_config
from dispatcher.sandbox import programs
from tests.support.proxies import Proxy
from tests.unit.kube.credentials import (
    Authority,
    Issuer,
    b64,
    caller_of,
    embedded,
    id_token,
    kubeconfig,
    printing,
    save,
    shell,
    who_am_i,
)

pytestmark = pytest.mark.usefixtures("bare_environment")

REFUSED = None
TOKEN, BEARER = {"token": "t"}, {"authorization": "Bearer t"}
# Not loopback to Go's proxy rules, and yet it leads to a server on loopback.
THIS_HOST = "0.0.0.0"


@pytest.fixture(scope="module")
def kubectl_program():
    with ThreadPoolExecutor() as thread:  # a loop of its own would unset this thread's
        return thread.submit(anyio.run, programs.kubectl).result()


@pytest.fixture
async def site(serve, authority, tmp_path, monkeypatch):
    """A server, and the file that `KUBECONFIG` names."""
    url = await serve(who_am_i, authority.server("127.0.0.1", THIS_HOST, "api.test"))
    file = tmp_path / "kube" / "config"
    monkeypatch.setenv("KUBECONFIG", str(file))
    cluster = {"server": url, "certificate-authority-data": b64(authority.pem)}

    def write(user=TOKEN, host="127.0.0.1", **changes):
        server = {"server": url.replace("127.0.0.1", host)}
        return save(file, kubeconfig(cluster | server | changes, user))

    return SimpleNamespace(cluster=cluster, write=write, file=file, folder=file.parent)


@pytest.fixture
def both(kubectl_program):
    """What kubectl and then we get for an answer."""

    async def ask():
        return [await ask_kubectl(kubectl_program), await ask_ours()]

    return ask


async def ask_kubectl(program):
    done = await anyio.run_process([program, "get", "--raw", "/version"], check=False, input=b"")
    return REFUSED if done.returncode else json.loads(done.stdout)


async def ask_ours():
    try:
        async with Client(find_rest_config()) as client:
            return await client.version()
    except KubeError:
        return REFUSED


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (TOKEN, BEARER),
        ({"tokenFile": "token"}, {"authorization": "Bearer from-file"}),
        (TOKEN | {"tokenFile": "token"}, {"authorization": "Bearer from-file"}),
        (TOKEN | {"tokenFile": "", "client-key-data": None, "unknown": [1]}, BEARER),
        ({"tokenFile": "absent"}, REFUSED),
        (TOKEN | {"tokenFile": "absent"}, BEARER),
        (TOKEN | {"tokenFile": os.devnull}, BEARER),
        ({"username": "me"}, {"authorization": f"Basic {b64(b'me:')}"}),
        ({"client-certificate": "me.crt"}, REFUSED),
        ({"username": "me", "password": "pw"}, {"authorization": f"Basic {b64(b'me:pw')}"}),
        ({"client-certificate": "me.crt", "client-key": "me.key"}, {"name": "me"}),
        (
            TOKEN | {"client-certificate": "me.crt", "client-key": "me.key"},
            BEARER | {"name": "me"},
        ),
        ({"exec": shell("answer t")}, BEARER),
        ({"exec": shell("answer $WHO", env=[{"name": "WHO", "value": "t"}])}, BEARER),
        ({"exec": shell("", command="./login", args=None)}, BEARER),
        ({"exec": shell("exit 1")} | TOKEN, BEARER),
        ({"exec": shell("exit 1")}, REFUSED),
        ({"exec": shell("answer t", interactiveMode="Always")}, REFUSED),
        (TOKEN | {"as": "you"}, BEARER | {"impersonate-user": "you"}),
        (
            TOKEN
            | {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"]}
            | {"as-user-extra": {"acme.example/team": ["red", "blue"]}},
            BEARER
            | {"impersonate-user": "zoë", "impersonate-uid": "7", "impersonate-group": "a, b"}
            | {"impersonate-extra-acme.example%2fteam": "red, blue"},
        ),
        (TOKEN | {"as-groups": ["a"]}, REFUSED),
        ({"auth-provider": {"name": "gcp", "config": {"access-token": "t"}}}, REFUSED),
    ],
    ids=lambda value: " ".join(value or ["refused"]),
)
async def test_a_user(site, both, authority, user, expected):
    site.write(user)
    mine = authority.credentials()
    (site.folder / "token").write_text("from-file\n")
    (site.folder / "me.crt").write_bytes("# Zoë\n".encode("latin-1") + mine.certificate)
    (site.folder / "me.key").write_bytes(mine.key)
    (site.folder / "login").write_text(f"#!/bin/sh\n{shell('answer t')['args'][1]}\n")
    (site.folder / "login").chmod(0o700)

    assert await both() == [expected] * 2


async def test_a_certificate_that_is_embedded_or_comes_from_a_plugin(site, both, authority):
    mine = authority.credentials()
    pem = {"clientCertificateData": mine.certificate.decode(), "clientKeyData": mine.key.decode()}

    for user in embedded(mine), {"exec": printing(**pem)}:
        site.write(user)
        assert await both() == [{"name": "me"}] * 2


async def test_a_plugin_is_told_the_same_of_its_cluster(site, both, authority, tmp_path):
    told, plugin = tmp_path / "told", 'echo "$KUBERNETES_EXEC_INFO" >> ~/told; answer t'
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    by_file = {"certificate-authority-data": None, "certificate-authority": "ca"}
    site.write({"exec": shell(plugin, provideClusterInfo=True)}, extensions=[extension], **by_file)
    (site.folder / "ca").write_bytes(authority.pem)

    assert await both() == [BEARER] * 2
    by_kubectl, by_us = map(json.loads, told.read_text().split())
    assert by_us == by_kubectl


async def test_whom_to_trust(site, both, authority):
    ca = "certificate-authority-data"
    for cluster, expected in (
        ({ca: b64(authority.intermediate_pem)}, BEARER),
        ({ca: b64(Authority().pem + authority.pem)}, BEARER),
        ({ca: b64(Authority().pem)}, REFUSED),
        ({ca: None}, REFUSED),
        ({ca: None, "insecure-skip-tls-verify": True}, BEARER),
        ({"tls-server-name": "api.test"}, BEARER),
        ({"tls-server-name": "other.test"}, REFUSED),
    ):
        site.write(**cluster)
        assert await both() == [expected] * 2, cluster


async def test_a_server_behind_a_path(site, serve, authority):
    async def where(request):
        return web.json_response({"path": request.path})

    site.write(server=f"{await serve(where, authority.server('127.0.0.1'))}/k8s/clusters/c-1/")

    # `kubectl get --raw` leaves the path out, unlike its other commands.
    assert await ask_ours() == {"path": "/k8s/clusters/c-1/version"}


async def test_files_merge_and_paths_start_at_the_file_that_holds_them(
    site, both, authority, tmp_path, monkeypatch
):
    mine = authority.credentials()
    first = kubeconfig(site.cluster, {}) | {"users": [{"user": {"token": "unnamed"}}]}
    user = {"client-certificate": "me.crt", "client-key": "me.key"}
    second = kubeconfig({"server": "https://127.0.0.1:1"}, user, "two")
    files = [
        tmp_path / "absent",
        tmp_path / "empty",
        save(tmp_path / "a" / "config", first, "utf-16"),
        save(tmp_path / "b" / "config", second, "utf-8-sig"),
    ]
    (tmp_path / "empty").touch()
    (tmp_path / "b" / "me.crt").write_bytes(mine.certificate)
    (tmp_path / "b" / "me.key").write_bytes(mine.key)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))

    assert await both() == [{"name": "me"}] * 2


@pytest.mark.parametrize("login", ["", "me:pw"])
@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_proxy_url(site, both, authority, hold, scheme, login):
    tls = authority.server("127.0.0.1") if scheme == "https" else None
    proxy = await hold(Proxy(scheme, login).listening(tls))

    site.write(host="api.test", **{"proxy-url": proxy.url()})
    assert (await both(), proxy.asked) == ([BEARER] * 2, ["api.test"] * 2)

    site.write(host="other.test", **{"proxy-url": proxy.url()})
    assert await both() == [REFUSED] * 2


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_tls_server_name_holds_behind_a_proxy(site, both, hold, scheme):
    proxy = await hold(Proxy(scheme).listening())
    site.write(host="other.test", **{"proxy-url": proxy.url(), "tls-server-name": "api.test"})

    assert await both() == [BEARER] * 2


@pytest.mark.parametrize(
    ("host", "variables", "is_used"),
    [
        ("api.test", {"HTTPS_PROXY": "http://{}"}, True),
        ("api.test", {"https_proxy": "{}", "NO_PROXY": "pi.test,.api.test,api.test:1"}, True),
        ("api.test", {"HTTPS_PROXY": "socks5h://{}"}, True),
        ("127.0.0.1", {"HTTPS_PROXY": "http://{}"}, False),
        (THIS_HOST, {"HTTPS_PROXY": "http://{}"}, True),
        (THIS_HOST, {"HTTP_PROXY": "http://{}", "ALL_PROXY": "http://{}"}, False),
        (THIS_HOST, {"HTTPS_PROXY": "http://{}", "NO_PROXY": "10.0.0.0/8, 0.0.0.0/24"}, False),
        (THIS_HOST, {"HTTPS_PROXY": "http://{}", "no_proxy": THIS_HOST}, False),
        (THIS_HOST, {"HTTPS_PROXY": "http://{}", "NO_PROXY": "*"}, False),
    ],
)
async def test_proxy_variables(site, both, hold, monkeypatch, host, variables, is_used):
    proxy = await hold(Proxy("socks5" if "socks" in str(variables) else "http").listening())
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(proxy.address))
    site.write(host=host)

    assert (await both(), proxy.asked) == ([BEARER] * 2, [host] * 2 * is_used)


@pytest.mark.parametrize("client_secret", ["", "hush"])
@pytest.mark.parametrize("first", ["kubectl", "ours"])
async def test_oidc_tokens_that_one_renews_serve_the_other(
    site, serve, authority, kubectl_program, first, client_secret
):
    issuer = Issuer(client_secret=client_secret)
    url = await serve(issuer, authority.server("127.0.0.1"))
    site.write(issuer.user(url, authority.pem))
    asks = [lambda: ask_kubectl(kubectl_program), ask_ours]

    for renewer, follower in [asks, asks[::-1]][:: 1 if first == "kubectl" else -1]:
        answers = [await renewer(), await follower()]
        assert answers == [{"authorization": f"Bearer {issuer.issued[-1]}"}] * 2
        document = yaml.safe_load(site.file.read_text())
        document["users"][0]["user"]["auth-provider"]["config"]["id-token"] = id_token(-60)
        save(site.file, document)
    assert len(issuer.issued) == 2


async def test_kubectl_reads_all_else_as_before_in_a_file_that_we_have_written(
    site, serve, authority, kubectl_program
):
    issuer = Issuer()
    user = issuer.user(await serve(issuer, authority.server("127.0.0.1")), authority.pem)
    texts = ["y", "N", "no", "1e3", "0o17", "0x1F", "1_000", "2026-01-01", "null", "zoë"]
    document = kubeconfig(site.cluster, user | {"as": "you", "as-groups": texts})
    site.write().write_text(json.dumps(document))

    ours = await ask_ours()

    assert ours["impersonate-group"] == ", ".join(texts)
    assert (await ask_kubectl(kubectl_program), len(issuer.issued)) == (ours, 1)


async def test_no_refresh_token_goes_to_an_issuer_that_cannot_be_verified(
    site, both, serve, authority
):
    issuer = Issuer()
    site.write(issuer.user(await serve(issuer, authority.server("127.0.0.1")), ca=b""))

    assert (await both(), issuer.issued) == ([REFUSED] * 2, [])


@pytest.mark.parametrize("who", ["kubectl", "ours"])
async def test_a_plugin_talks_to_the_terminal(site, serve, authority, kubectl_program, who):
    callers = []

    async def remember(request):
        callers.append(caller_of(request))
        return web.Response(status=403)

    plugin = shell("echo 'Enter the code ABCD-1234' >&2; read typed; answer $typed")
    site.write({"exec": plugin}, server=await serve(remember, authority.server("127.0.0.1")))
    ours = [sys.executable, "-c", "from dispatcher.cli.main import main; main()", "doctor"]
    command = ours if who == "ours" else [kubectl_program, "get", "--raw", "/version"]
    screen, terminal = pty.openpty()
    process = await asyncio.create_subprocess_exec(
        *command, stdin=terminal, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    shown = b""
    while b"ABCD-1234" not in shown:
        shown += await asyncio.to_thread(os.read, screen, 1024)
    os.write(screen, b"t\n")
    await process.wait()
    os.close(screen)

    assert callers
    assert all(caller == BEARER for caller in callers)
