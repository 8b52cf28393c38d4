"""`dispatcher config check`: the settings that a dispatcher would run with, as one file."""

from collections.abc import Sequence

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.plugins import handles_for
from dispatcher.kube.resources import Json
from dispatcher.settings.configuration import API_VERSION, KIND, Configuration
from dispatcher.wasm import WasmFactory
from dispatcher.wasm.sources import for_display

HIDDEN = "(hidden)"


def effective_settings(options: Options) -> Json:
    """Loads all that `run` loads before it contacts the manager, and fails where that would."""
    configuration = options.configuration
    adapters = [adapter.name for adapter in build_registry(options)]
    if configuration.webhook.bind_address:
        configuration.webhook.tls_files.load()
    if configuration.estimator.enabled:
        configuration.estimator.tls_files.load()
    handles_for(options, WasmFactory())
    document = _spelled_out(configuration, adapters)
    _hide_credentials(document)
    return document


def _spelled_out(configuration: Configuration, adapters: Sequence[str]) -> Json:
    """Derived values are filled in. An entry of a list shows only what it sets."""
    document: Json = {"apiVersion": API_VERSION, "kind": KIND}
    document |= configuration.model_dump(mode="json")
    document["origin"] = configuration.effective_origin
    document["leaderElection"]["resourceName"] = configuration.lease_name
    document["leaderElection"]["resourceNamespace"] = configuration.lease_namespace
    custom = {entry.name: entry for entry in configuration.adapters.custom}
    document["adapters"] = {
        "enabled": [name for name in adapters if name not in custom],
        "custom": [
            # With `use`, a shipped key that the entry unsets would come back.
            each.model_dump(mode="json", exclude_unset=True, exclude={"use"})
            for each in custom.values()
        ],
    }
    document["placement"]["profiles"] = [
        {"schedulerName": each.scheduler_name, **each.model_dump(mode="json", exclude_unset=True)}
        for each in configuration.placement.profiles
    ]
    return document


def _hide_credentials(document: Json) -> None:
    for provider in document["clusterProfile"]["accessProviders"]:
        command = provider["execConfig"]
        command["args"] = [HIDDEN for _ in command["args"]]
        command["env"] = [{**variable, "value": HIDDEN} for variable in command["env"]]
    for profile in document["placement"]["profiles"]:
        for args in (each.get("args", {}) for each in profile.get("pluginConfig", ())):
            if str(args.get("guestURL")).startswith("http"):
                args["guestURL"] = for_display(args["guestURL"])
