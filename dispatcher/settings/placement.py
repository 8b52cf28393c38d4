"""How workers are chosen. Profiles have the shape of KubeSchedulerConfiguration's."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, Field, JsonValue, ValidationInfo, field_validator

from dispatcher.settings.section import Section
from dispatcher.settings.values import (
    Count,
    Duration,
    Integer,
    Name,
    at_least,
    beside_the_file,
    require_unique,
)

DEFAULT_PROFILE = "default-scheduler"

Strategy: TypeAlias = Literal["BestFit", "AllAtOnce", "Incremental"]
SpillAfter = Annotated[Duration, at_least("100ms", or_zero=True)]


class PluginReference(Section):
    """In `disabled`, the name `*` stands for all the defaults."""

    name: Name
    weight: Annotated[Integer, Field(ge=0, lt=2**31)] | None = None


class PluginSet(Section):
    enabled: tuple[PluginReference, ...] = ()
    disabled: tuple[PluginReference, ...] = ()

    @field_validator("enabled")
    @classmethod
    def _check_names(cls, plugins: tuple[PluginReference, ...]) -> tuple[PluginReference, ...]:
        require_unique(plugin.name for plugin in plugins)
        return plugins


class Plugins(Section):
    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()

    @classmethod
    def _respelled(cls, data: dict[str, Any]) -> dict[str, Any]:
        if {"multipoint", "multiPoint"} <= data.keys():
            raise ValueError("has both multiPoint and multipoint; keep one")
        return {"multiPoint" if key == "multipoint" else key: value for key, value in data.items()}


class PluginConfig(Section):
    """`args` are the plugin's to check. Only a wasm module's path is resolved here."""

    name: Name
    args: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("args")
    @classmethod
    def _resolve_paths(cls, args: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        resolved = dict(args)
        for key, scheme in (("guestPath", ""), ("guestURL", "file://")):
            place = args.get(key)
            if info.context and place and isinstance(place, str) and place.startswith(scheme):
                resolved[key] = f"{scheme}{beside_the_file(place.removeprefix(scheme), info)}"
        return resolved


class Profile(Section):
    """A setting left at None is the one in `PlacementSettings`."""

    scheduler_name: Name = DEFAULT_PROFILE
    plugins: Plugins = Plugins()
    plugin_config: tuple[PluginConfig, ...] = ()
    strategy: Strategy | None = None
    spill_after: SpillAfter | None = None
    max_nominations: Count | None = None
    step_size: Count | None = None

    @field_validator("plugin_config")
    @classmethod
    def _check_names(cls, configs: tuple[PluginConfig, ...]) -> tuple[PluginConfig, ...]:
        require_unique(config.name for config in configs)
        return configs


class ResolvedProfile(Profile):
    """A profile with nothing left to inherit."""

    strategy: Strategy
    spill_after: SpillAfter
    max_nominations: Count
    step_size: Count


def _check_profile_names(profiles: tuple[Profile, ...]) -> tuple[Profile, ...]:
    require_unique(profile.scheduler_name for profile in profiles)
    return profiles


Profiles = Annotated[tuple[Profile, ...], AfterValidator(_check_profile_names)]


class SchedulerConfiguration(Section):
    """The part of a KubeSchedulerConfiguration that applies to clusters."""

    profiles: Profiles = ()


class PlacementSettings(Section):
    strategy: Strategy = "BestFit"
    spill_after: SpillAfter = 5.0
    max_nominations: Count = 3
    step_size: Count = 3
    dra: bool = False
    profiles: Profiles = ()

    def resolved_profiles(self) -> tuple[ResolvedProfile, ...]:
        """The profiles in force: those listed, or else the default one."""
        return tuple(self._resolve(profile) for profile in self.profiles or (Profile(),))

    def _resolve(self, profile: Profile) -> ResolvedProfile:
        values = {name: getattr(self, name) if own is None else own for name, own in profile}
        return ResolvedProfile.model_validate(values)
