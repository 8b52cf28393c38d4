"""Whether Kueue on the manager runs its own MultiKueue, as its ConfigMap and its flags say."""

import re
from collections.abc import Sequence

from dispatcher.app.doctor.facts import Fact, KueueSettings, Unread, known
from dispatcher.app.doctor.questions import Questioner
from dispatcher.kube.client import Scope
from dispatcher.kube.resources import CONFIG_MAPS, DEPLOYMENTS, Json, Key
from dispatcher.settings import documents
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import BadYaml

FILE = "controller_manager_config.yaml"
_GATE_IN_FLAG = re.compile(r"(MultiKueue\w*)\s*=\s*(\w+)")
_IMAGE_BEFORE_0_20 = re.compile(r":v0\.1?[0-9]\.")
_FALSE = ("false", "f", "0")


async def read_kueue_settings(ask: Questioner, configuration: Configuration) -> Fact[KueueSettings]:
    namespaces = dict.fromkeys([configuration.namespace, Configuration().namespace])
    try:
        for scope in map(Scope, namespaces):
            for config_map in known(await ask.listing(CONFIG_MAPS, scope)):
                if FILE in (config_map.get("data") or {}) and (content := _kueues(config_map)):
                    deployments = await ask.listing(DEPLOYMENTS, scope)
                    return settings_from(Key.of(config_map), content, deployments)
    except Unread as unread:
        return unread
    return Unread(
        f"no ConfigMap in {' or '.join(namespaces)} has Kueue's {FILE}",
        "See for yourself that Kueue's gate MultiKueue is as docs/deploying.md asks",
    )


def settings_from(key: Key, content: Json, deployments: Fact[Sequence[Json]]) -> KueueSettings:
    """Kueue takes gates from its file or from its flags, and refuses to start with both."""
    gates = _section(content, "featureGates")
    is_optional = gates and isinstance(deployments, Unread)
    containers = [] if is_optional else _containers_reading(key.name, known(deployments))
    arguments = " ".join(argument for each in containers for argument in each.get("args", ()))
    gates = gates or dict(_GATE_IN_FLAG.findall(arguments))
    # The file does not say its version, and from v0.20 this gate is on by default.
    is_older = any(_IMAGE_BEFORE_0_20.search(each.get("image", "")) for each in containers)
    return KueueSettings(
        key,
        _is_on(gates.get("MultiKueue", True)),
        str(_section(content, "multiKueue").get("dispatcherName") or ""),
        _is_on(gates.get("MultiKueueOrchestratedPreemption", not is_older)),
    )


def _kueues(config_map: Json) -> Json | None:
    """Other operators, such as JobSet's, give their files the same name."""
    try:
        roots = documents.parse(config_map["data"][FILE].encode())
    except BadYaml as error:
        raise Unread(f"ConfigMap {Key.of(config_map)} is not valid YAML: {error.cause}") from None
    content = roots[0].value if roots and isinstance(roots[0].value, dict) else {}
    return content if str(content.get("apiVersion")).startswith("config.kueue.x-k8s.io/") else None


def _containers_reading(config_map: str, deployments: Sequence[Json]) -> list[Json]:
    return [
        container
        for spec in (each["spec"]["template"]["spec"] for each in deployments)
        if any(v.get("configMap", {}).get("name") == config_map for v in spec.get("volumes", ()))
        for container in spec["containers"]
    ]


def _is_on(gate: object) -> bool:
    return str(gate).lower() not in _FALSE


def _section(content: Json, name: str) -> Json:
    section = content.get(name)
    return section if isinstance(section, dict) else {}
