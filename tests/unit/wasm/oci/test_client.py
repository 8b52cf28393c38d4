"""Pushes and pulls, with a real registry wherever one can be made to behave so."""

import io
import json
import logging
import re
import threading
from contextlib import suppress
from datetime import datetime

import pytest
import trustme

from dispatcher.placement import PluginError
from dispatcher.settings.wasm import OciReference
from dispatcher.telemetry.logs import configure_logging
from dispatcher.tools.plugin import push_plugin
from dispatcher.wasm import limits, sources
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.oci import artifact
from dispatcher.wasm.oci.client import RegistryClient
from tests.support.guests import kube_scheduler_guest, native_guest
from tests.support.placing import NAME
from tests.support.registry import (
    PASSWORD,
    REFRESH_TOKEN,
    USER,
    QuietHandler,
    docker_login,
    encoded,
    local_registry,
    serving,
    token_service,
)

MODULE = native_guest("", answer=b"price")
CODE = MODULE.read_bytes()
CODE_DIGEST = artifact.digest_of(CODE)
MANIFEST = artifact.manifest_for(b"{}", CODE)
(LAYER,) = MANIFEST["layers"]


def push(url, module=MODULE):
    return push_plugin(str(module), OciReference.parse(url), plain_http=False)


@pytest.fixture
def pull(factory):
    def pull(url, **args):
        return f"sha256:{factory(NAME, {'guestURL': str(url), **args}).module.sha256}"

    return pull


def test_what_is_pushed_has_the_cncf_layout(registry):
    manifest = json.loads(registry.stored(push(registry.url("cost:v1")).digest).read_bytes())
    config = json.loads(registry.stored(manifest["config"]["digest"]).read_bytes())

    assert manifest["mediaType"] == "application/vnd.oci.image.manifest.v1+json"
    assert manifest["config"]["mediaType"] == "application/vnd.wasm.config.v0+json"
    assert [each["mediaType"] for each in manifest["layers"]] == ["application/wasm"]
    assert registry.stored(manifest["layers"][0]["digest"]).read_bytes() == CODE
    assert datetime.fromisoformat(config.pop("created")).tzinfo
    assert config == {"architecture": "wasm", "os": "wasip1", "layerDigests": [CODE_DIGEST]}


def test_a_digest_keeps_its_module_when_the_tag_moves(registry, pull):
    tag, other = registry.url("a.team/plugins/cost"), kube_scheduler_guest("")
    pinned = push(tag)
    assert pull(tag) == pull(f"{tag}:latest", plainHTTP=True) == CODE_DIGEST

    push(tag, other)

    assert pull(tag) == artifact.digest_of(other.read_bytes())
    assert pull(pinned) == pull(f"{tag}@{pinned.digest}") == CODE_DIGEST
    with pytest.raises(PluginError, match="HTTP 404; check the name, and the tag or digest"):
        pull(f"{tag}:absent")


@pytest.mark.parametrize("part", ["module", "manifest"])
def test_altered_content_is_refused(registry, pull, part):
    """Each is still valid, so nothing but its digest gives it away."""
    pinned = push(tag := registry.url("cost:v1"))
    if part == "module":
        registry.stored(CODE_DIGEST).write_bytes(CODE.replace(b"price", b"prize"))
    else:
        other = push(registry.url("cost:v2"), kube_scheduler_guest(""))
        registry.stored(pinned.digest).write_bytes(registry.stored(other.digest).read_bytes())

    for url in tag, pinned:
        with pytest.raises(PluginError, match=f"its {part} has been altered"):
            pull(url)


def test_a_password_goes_over_tls_to_a_registry_that_is_trusted(
    tmp_path, docker_config, monkeypatch, pull
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with local_registry(tmp_path / "registry", password=True, authority=authority) as registry:
        url = registry.url("cost:v1")
        with pytest.raises(PluginError, match=r"certificate is refused .* set SSL_CERT_FILE"):
            pull(url)

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with pytest.raises(BadPlugin, match=r"HTTP 401, and .* has no credentials for it"):
            push(url)

        docker_login(docker_config, registry)
        assert pull(push(url)) == CODE_DIGEST

        docker_login(docker_config, registry, "wrong")
        with pytest.raises(PluginError, match="HTTP 401; check the name, and the credentials"):
            pull(url)


def test_a_token_service_is_used_and_no_secret_is_logged(tmp_path, docker_config, pull):
    configure_logging("debug", "json", logged := io.StringIO())
    with token_service() as tokens, local_registry(tmp_path / "a", tokens=tokens) as registry:
        docker_login(docker_config, registry)
        public, private = push(registry.url("public/cost")), push(registry.url("private/cost"))
        assert pull(private) == CODE_DIGEST

        docker_login(docker_config, registry, "wrong")
        with pytest.raises(PluginError, match="HTTP 401; check the name, and the credentials"):
            pull(private)

        entries = {registry.address: {"identitytoken": REFRESH_TOKEN}}
        (docker_config / "config.json").write_text(json.dumps({"auths": entries}))
        assert pull(private) == CODE_DIGEST

        (docker_config / "config.json").unlink()
        assert pull(public) == CODE_DIGEST
        with pytest.raises(PluginError, match="has no credentials for it"):
            pull(private)

    logging.getLogger("tests").debug("the log works")
    assert "the log works" in logged.getvalue()
    assert not re.search(f"{PASSWORD}|{encoded(USER, 'wrong')}|_state=", logged.getvalue())


def test_a_registry_with_tls_cannot_lead_a_password_out_of_it(
    tmp_path, docker_config, monkeypatch, pull
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with (
        token_service() as tokens,
        local_registry(tmp_path / "a", tokens=tokens, authority=authority) as registry,
    ):
        docker_login(docker_config, registry)
        with pytest.raises(PluginError, match="refers to an address without TLS"):
            pull(registry.url("cost"))


def test_only_loopback_may_lack_tls_unless_that_is_asked_for(registry, pull, monkeypatch):
    url = push(registry.url("cost:v1"))
    monkeypatch.setattr("dispatcher.wasm.oci.client._is_loopback", lambda _: False)
    monkeypatch.setenv("no_proxy", "*")

    with pytest.raises(PluginError, match="if the registry has none, set plainHTTP"):
        pull(url)
    assert pull(url, plainHTTP=True) == CODE_DIGEST


class Scripted(QuietHandler):
    """Has the plugin `cost`. A test replaces the answer for "manifests", "blobs" or "uploads"."""

    def do_GET(self):  # noqa: N802
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.authorizations.append(self.headers["Authorization"])
        with suppress(ConnectionError):
            if self.server.needs_password and not self.headers["Authorization"]:
                self.reply(401, WWW_Authenticate='Basic realm="tests"')
            else:
                self.server.answers[self.path.split("/")[-2]](self)

    do_HEAD = do_POST = do_PUT = do_GET  # noqa: N815


@pytest.fixture
def scripted():
    with serving(Scripted) as first, serving(Scripted) as second:
        for server in first, second:
            server.authorizations, server.needs_password = [], False
            server.url = f"oci://{server.address}/cost"
            server.answers = {
                "manifests": lambda to: to.reply(200, json.dumps(MANIFEST).encode()),
                "blobs": lambda to: to.reply(200, CODE),
            }
        first.storage = second
        yield first


@pytest.fixture
def pull_scripted(scripted, pull):
    return lambda version="": pull(scripted.url + version, plainHTTP=True)


def test_storage_elsewhere_gets_no_credentials_even_if_it_asks(
    scripted, pull_scripted, docker_config
):
    storage, scripted.needs_password = scripted.storage, True
    elsewhere = f"http://{storage.address}/blobs/a?signature=s3cret"
    scripted.answers["blobs"] = lambda to: to.reply(307, Location=elsewhere)
    docker_login(docker_config, scripted)
    assert pull_scripted() == CODE_DIGEST

    challenge = f'Bearer realm="http://{storage.address}/blobs/token"'
    storage.answers["blobs"] = lambda to: to.reply(401, WWW_Authenticate=challenge)
    with pytest.raises(PluginError, match="HTTP 401") as caught:
        pull_scripted()
    assert "s3cret" not in str(caught.value)

    scripted.answers["blobs"] = lambda to: to.reply(404)
    scripted.answers["uploads"] = lambda to: to.reply(202, Location=elsewhere)
    with pytest.raises(BadPlugin, match="HTTP 401"):
        push_plugin(str(MODULE), OciReference.parse(scripted.url), plain_http=True)

    assert storage.authorizations == [None] * 3


def test_the_digest_in_the_url_counts_and_not_the_registrys_word(scripted, pull_scripted):
    manifest = json.dumps(MANIFEST).encode()
    own = artifact.digest_of(manifest)
    scripted.answers["manifests"] = lambda to: to.reply(200, manifest, Docker_Content_Digest=own)

    assert pull_scripted(f"@{own}") == CODE_DIGEST
    with pytest.raises(PluginError, match="its manifest has been altered"):
        pull_scripted(f"@sha256:{'0' * 64}")


@pytest.mark.parametrize(
    ("manifest", "problem"),
    [
        ("<html>", "it is not a wasm artifact"),
        ({"manifests": []}, "it is not a wasm artifact (config is required)"),
        ({**MANIFEST, "layers": [LAYER, LAYER]}, "and one application/wasm"),
        ({**MANIFEST, "config": {**LAYER, "mediaType": "a\x1bb"}}, r"layers are a\x1bb, appl"),
        ({**MANIFEST, "layers": [{**LAYER, "digest": "../../a"}]}, "layers[0].digest"),
        ({**MANIFEST, "layers": [{**LAYER, "size": 2**40}]}, "larger than 32 MiB"),
        ({**MANIFEST, "annotations": {"a": "b" * limits.MIB}}, "manifest is larger than 256 KiB"),
    ],
    ids=range(7),
)
def test_what_is_no_plugin_is_refused_by_its_manifest(scripted, pull_scripted, manifest, problem):
    scripted.answers["manifests"] = lambda to: to.reply(200, json.dumps(manifest).encode())

    with pytest.raises(PluginError, match=re.escape(problem)):
        pull_scripted()
    assert len(scripted.authorizations) == 1


def endless(to):
    to.reply(200)
    while True:
        to.wfile.write(bytes(limits.MIB))


@pytest.mark.parametrize("part", ["manifests", "blobs"])
@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (endless, "larger than 32 MiB"),
        (lambda to: to.reply(200, Content_Length=str(2**40)), "larger than 32 MiB"),
        (lambda to: to.reply(200, b"a", Content_Length="2"), "connection to the registry failed"),
        (lambda to: to.reply(500, b'{"errors": [{"message": "a\\nb"}]}'), r"HTTP 500 (a\nb)"),
        (lambda to: to.reply(307, Location=to.path), "does not answer as a registry does"),
        (lambda to: to.reply(500, b"[" * 100_000), "the download failed"),
    ],
    ids=range(6),
)
def test_a_bad_answer_is_explained_at_once(scripted, pull_scripted, part, answer, problem):
    scripted.answers[part] = answer
    with pytest.raises(PluginError, match=re.escape(problem)):
        pull_scripted()


def test_an_answer_that_drips_meets_its_deadline(scripted, pull_scripted, monkeypatch):
    def drip(to):
        to.reply(200)
        while not threading.Event().wait(0.01):
            to.wfile.write(b" ")

    scripted.answers["manifests"] = drip
    monkeypatch.setattr(sources, "DOWNLOAD_SECONDS", 0.1)
    with pytest.raises(PluginError, match=r"took more than 0\.1 s"):
        pull_scripted()

    client = RegistryClient(OciReference.parse(scripted.url), 0.1, plain_http=True)
    with pytest.raises(TimeoutError), client.connected():  # so its thread ends too
        client.pull_manifest()
