"""The settings that a command goes by: those of `--config`, or else the installed chart's."""

from dataclasses import replace

from dispatcher.app.installation import Releases, ToolSettings
from dispatcher.app.options import Options
from dispatcher.cli.flags import key_of
from dispatcher.cli.output import note
from dispatcher.kube.client import Client
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.findings import listed


async def settings_for_changes(
    manager: Client, options: Options, installation: str | None
) -> ToolSettings:
    """It says which they are. It never chooses among several releases."""
    if given := _given(options, installation):
        return given
    chosen = key_of("--installation", installation)
    releases = await Releases.find(manager, chosen)
    if len(releases.config_maps) > 1 and not chosen:
        raise ConfigurationError(
            f"several dispatchers are installed: {listed(releases.config_maps)}. "
            "Choose one with --installation"
        )
    settings = releases.settings(chosen)
    note(f"settings: {settings.source}")
    return _for_this_machine(settings)


async def options_for_reading(
    manager: Client, options: Options, installation: str | None
) -> Options:
    """Most users may not read the settings, and can do without. So only a doubt is noted."""
    if _given(options, installation):
        return options
    chosen = key_of("--installation", installation)
    releases = await Releases.find(manager, chosen)
    try:
        settings = releases.settings(chosen)
    except ConfigurationError as error:
        note(f"settings: the defaults, as the installed ones do not load: {error}")
        return options
    if len(releases.config_maps) > 1 and not chosen:
        note(f"settings: {settings.source}")
    return replace(options, configuration=_for_this_machine(settings).configuration)


def _given(options: Options, installation: str | None) -> ToolSettings | None:
    files = options.configuration.sources.files
    if files and installation is not None:
        raise ConfigurationError("give either --config or --installation, not both")
    return ToolSettings(options.configuration, listed(files)) if files else None


def _for_this_machine(settings: ToolSettings) -> ToolSettings:
    """Settings that came from a cluster choose no command to run, and no credentials to read."""
    if settings.absent_adapters:
        note(f"this machine lacks the dispatcher's adapters {listed(settings.absent_adapters)}")
    if settings.configuration.cluster_profile.access_providers:
        note("clusterProfile.accessProviders is used only with --config")
    defaults = Configuration()
    local = {key: getattr(defaults, key) for key in ("cluster_profile", "kubeconfig_dir")}
    return replace(settings, configuration=settings.configuration.model_copy(update=local))
