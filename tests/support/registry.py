"""A real OCI registry on loopback, from Debian's package docker-registry, and a token service."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

USER, PASSWORD, REFRESH_TOKEN = "ada", "s3cret", "s3cret-refresh"
_BCRYPT_OF_PASSWORD = "$2b$04$seCAp7HFB6MtaKMTpYFbouIA5yDRzF39xWERcVkbN/dk6LH1OCtbW"


def encoded(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def docker_login(folder, registry, password=PASSWORD):
    """Leaves in DOCKER_CONFIG's `folder` what `docker login` does."""
    entry = {"auth": encoded(USER, password)}
    (folder / "config.json").write_text(json.dumps({"auths": {registry.address: entry}}))


class LocalRegistry:
    def __init__(self, process, address, folder):
        self._process = process
        self._folder = folder
        self.address = address

    def url(self, name):
        return f"oci://{self.address}/{name}"

    def stored(self, digest):
        """The file of a blob or a manifest."""
        name = digest.removeprefix("sha256:")
        return self._folder / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def hung(self):
        """It accepts connections, and answers none."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


@contextmanager
def local_registry(folder, *, password=False, authority=None, tokens=None):
    """Its settings are all here: Debian's own would listen on every address."""
    if not (program := shutil.which("docker-registry")):
        pytest.skip("needs docker-registry")
    folder.mkdir(exist_ok=True)
    settings = {
        "version": "0.1",
        "log": {"level": "info", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": "127.0.0.1:0", "secret": "unused"},
    }
    if password:
        (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT_OF_PASSWORD}\n")
        settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    if tokens:
        tokens.signer.cert_pem.write_to_path(bundle := folder / "signer.pem")
        names = {"realm": tokens.realm, "service": "tests", "issuer": "tests"}
        settings["auth"] = {"token": {**names, "rootcertbundle": str(bundle)}}
    if authority:
        pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        pem.write_to_path(pair := folder / "tls.pem")
        settings["http"]["tls"] = {"certificate": str(pair), "key": str(pair)}
    (config := folder / "config.json").write_text(json.dumps(settings))
    command = [program, "serve", config]
    # With no environment, in which REGISTRY_* would override the settings.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={}) as process:
        drain = threading.Thread(target=process.stderr.read)
        try:
            address = _address_of(process)
            drain.start()
            yield LocalRegistry(process, address, folder)
        finally:
            process.kill()
            if drain.is_alive():
                drain.join()


def _address_of(process):
    said = ""
    for line in process.stderr:
        if found := re.search(r"listening on (127\.0\.0\.1:\d+)", line):
            return found[1]
        said += line
    raise AssertionError(f"the registry did not start:\n{said}")


class QuietHandler(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Website(QuietHandler):
    def do_GET(self):
        self.server.requests += 1
        self.reply(*self.server.answer)


@contextmanager
def serving_website(*answer):
    """It gives each request its `answer`: a status, and perhaps a body."""
    with serving(_Website) as server:
        server.answer, server.requests = answer, 0
        yield server


class _Tokens(QuietHandler):
    """Anyone may pull from `public/`. All else needs the password or the refresh token."""

    def do_GET(self):
        given = self.headers["Authorization"]
        if given not in (None, f"Basic {encoded(USER, PASSWORD)}"):
            return self.reply(401, given.encode())
        return self._grant(parse_qs(urlsplit(self.path).query), "token", is_known=bool(given))

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        is_known = form["refresh_token"] + form["grant_type"] == [REFRESH_TOKEN, "refresh_token"]
        self._grant(form, "access_token", is_known=is_known)

    def _grant(self, asked, key, *, is_known):
        kind, name, actions = asked["scope"][0].split(":")
        allowed = actions.split(",") if is_known else ["pull"] * name.startswith("public/")
        claims = {"iss": "tests", "aud": asked["service"][0], "exp": int(time.time()) + 3600}
        claims["access"] = [{"type": kind, "name": name, "actions": allowed}]
        self.reply(200, json.dumps({key: self.server.sign(claims)}).encode())


@contextmanager
def token_service():
    signer = trustme.CA(key_type=trustme.KeyType.RSA)
    key = serialization.load_pem_private_key(signer.private_key_pem.bytes(), None)
    der = x509.load_pem_x509_certificate(signer.cert_pem.bytes()).public_bytes(
        serialization.Encoding.DER
    )
    header = {"typ": "JWT", "alg": "RS256", "x5c": [base64.b64encode(der).decode()]}

    def part(content):
        return base64.urlsafe_b64encode(content).rstrip(b"=")

    def sign(claims):
        body = b".".join(part(json.dumps(each).encode()) for each in (header, claims))
        return (body + b"." + part(key.sign(body, padding.PKCS1v15(), hashes.SHA256()))).decode()

    with serving(_Tokens) as server:
        server.signer, server.sign, server.realm = signer, sign, f"http://{server.address}/token"
        yield server
