"""Certificates, tokens and kubeconfigs for tests of the way to a cluster."""

import base64
import json
import ssl
import time

import trustme
import yaml
from aiohttp import web

from dispatcher.kube.credentials import Credentials

V1 = "client.authentication.k8s.io/v1"


class Authority:
    """A root, and the intermediate that issues all else."""

    def __init__(self):
        self._root = trustme.CA()
        self._intermediate = self._root.create_child_ca()
        self.pem = self._root.cert_pem.bytes()
        self.intermediate_pem = self._intermediate.cert_pem.bytes()

    def server(self, *names):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_OPTIONAL
        self._root.configure_trust(context)
        self._intermediate.issue_cert(*names).configure_cert(context)
        return context

    def credentials(self, name="me"):
        issued = self._root.issue_cert(f"{name}.test", common_name=name)
        return Credentials("", issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes())


def caller_of(request):
    """All that a request proves or claims of its sender."""
    certificate = request.transport.get_extra_info("peercert") or {"subject": ()}
    caller = {"name": dict(part[0] for part in certificate["subject"]).get("commonName")}
    for header in set(map(str.lower, request.headers)):
        if header.startswith(("authorization", "impersonate-")):
            caller[header] = ", ".join(request.headers.getall(header))
    return {key: value for key, value in caller.items() if value}


async def who_am_i(request):
    return web.json_response(caller_of(request))


def b64(content):
    return base64.b64encode(content).decode()


def embedded(credentials):
    return {
        "client-certificate-data": b64(credentials.certificate),
        "client-key-data": b64(credentials.key),
    }


def kubeconfig(cluster, user, name="one"):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": "me"}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    }


def save(path, document, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(document), encoding)
    return path


def shell(script, **options):
    """An `exec`. In the script, `answer TOKEN` prints an ExecCredential."""
    credential = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": {"token": "%s"}})
    script = f"""answer() {{ printf '{credential}' "$1"; }}; {script}"""
    defaults = {"apiVersion": V1, "interactiveMode": "IfAvailable"}
    return {**defaults, "command": "sh", "args": ["-c", script], **options}


def printing(**status):
    output = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status})
    return shell('printf %s "$OUTPUT"', env=[{"name": "OUTPUT", "value": output}])


def id_token(seconds, subject="me"):
    """The question marks give it characters that only URL-safe base64 has."""
    claims = json.dumps({"sub": f"{subject}???>>>", "exp": int(time.time()) + seconds})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


class Issuer:
    """An OIDC issuer whose refresh tokens work once each."""

    def __init__(self, *, client_secret=""):
        self.client_secret, self.refresh_token, self.issued = client_secret, "refresh-0", []

    async def __call__(self, request):
        if request.method == "GET":
            return web.json_response({"token_endpoint": f"{request.url.origin()}/token"})
        form = await request.post()
        if self.client_secret:
            basic = f"Basic {b64(f'kube:{self.client_secret}'.encode())}"
            is_known = request.headers.get("Authorization") == basic
        else:
            is_known = form.get("client_id") == "kube"
        if not (is_known and form["refresh_token"] == self.refresh_token):
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.issued.append(id_token(3600, f"renewed-{len(self.issued)}"))
        self.refresh_token = f"refresh-{len(self.issued)}"
        tokens = {"id_token": self.issued[-1], "refresh_token": self.refresh_token}
        return web.json_response({"access_token": "unused", **tokens})

    def user(self, url, ca, **config):
        config = {
            "idp-issuer-url": url,
            "idp-certificate-authority-data": b64(ca),
            "client-id": "kube",
            "client-secret": self.client_secret,
            "id-token": id_token(-60),
            "refresh-token": self.refresh_token,
            **config,
        }
        return {"auth-provider": {"name": "oidc", "config": config}}
