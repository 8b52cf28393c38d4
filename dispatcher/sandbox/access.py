"""One identity on one cluster, as an endpoint or as a kubeconfig."""

from base64 import b64encode
from dataclasses import dataclass, field

import yaml

from dispatcher.kube.credentials import Credentials, Endpoint


@dataclass(frozen=True, slots=True)
class Access:
    name: str
    server: str
    ca: bytes = field(repr=False)
    token: str = field(repr=False)

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.server, Credentials(self.token), self.ca)

    @property
    def kubeconfig(self) -> str:
        return kubeconfig_for(self)


def kubeconfig_for(current: Access, *others: Access) -> str:
    """A kubeconfig that refers to no file, with a context for each."""
    everyone = (current, *others)
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current.name,
        "contexts": [
            {"name": each.name, "context": {"cluster": each.name, "user": each.name}}
            for each in everyone
        ],
        "clusters": [
            {
                "name": each.name,
                "cluster": {
                    "server": each.server,
                    "certificate-authority-data": b64encode(each.ca).decode(),
                },
            }
            for each in everyone
        ],
        "users": [{"name": each.name, "user": {"token": each.token}} for each in everyone],
    }
    return yaml.safe_dump(document, sort_keys=False)
