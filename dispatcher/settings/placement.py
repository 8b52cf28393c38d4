"""How workers are chosen. Profiles have the shape of KubeSchedulerConfiguration's."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, JsonValue, ValidationInfo, field_validator

from dispatcher.settings.section import Section
from dispatcher.settings.values import (
    Count,
    Duration,
    Folder,
    Integer,
    Name,
    at_least,
    beside_the_file,
    unique,
)
from dispatcher.settings.wasm import WasmArgs

DEFAULT_PROFILE = "default-scheduler"

Strategy: TypeAlias = Literal["BestFit", "AllAtOnce", "Incremental"]
SpillAfter = Annotated[Duration, at_least("100ms", or_zero=True)]


class PluginReference(Section):
    name: Name
    """The plugin's name. In disabled, "*" stands for all the default plugins."""
    weight: Annotated[Integer, Field(ge=0, lt=2**31)] | None = None
    """What the plugin's scores are multiplied by."""


class PluginSet(Section):
    enabled: Annotated[tuple[PluginReference, ...], unique("name")] = ()
    """Plugins to add to the default ones, each named once."""
    disabled: tuple[PluginReference, ...] = ()
    """Default plugins to leave out."""


class Plugins(Section):
    """kube-scheduler's extension points."""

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
    name: Name
    """The plugin's name."""
    args: dict[str, JsonValue] = Field(default_factory=dict)
    """The plugin checks these. A relative guestPath or file:// guestURL starts at this file's
    folder."""

    @field_validator("args")
    @classmethod
    def _check_wasm_args(cls, args: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Here, and not only when the plugin is made, so that an error has its file and line."""
        if WasmArgs.recognises(args):
            own = {key: value for key, value in args.items() if key != "failurePolicy"}
            WasmArgs.model_validate(own, context=info.context)
        return args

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
    scheduler_name: Name = DEFAULT_PROFILE
    """The profile's name. An AdmissionCheck chooses it with the annotation
    multicluster-dispatcher.dev/profile."""
    plugins: Plugins = Plugins()
    """The plugins at each extension point. One under multiPoint runs wherever it can."""
    plugin_config: Annotated[tuple[PluginConfig, ...], unique("name")] = ()
    """Arguments for plugins, each named once."""
    strategy: Strategy | None = None
    """Overrides placement.strategy for this profile."""
    spill_after: SpillAfter | None = None
    """Overrides placement.spillAfter for this profile."""
    max_nominations: Count | None = None
    """Overrides placement.maxNominations for this profile."""
    reserve_after: Duration | None = None
    """Overrides placement.reserveAfter for this profile."""
    step_size: Count | None = None
    """Overrides placement.stepSize for this profile."""


class ResolvedProfile(Profile):
    """A profile with nothing left to inherit."""

    strategy: Strategy
    spill_after: SpillAfter
    max_nominations: Count
    reserve_after: Duration
    step_size: Count


Profiles = Annotated[tuple[Profile, ...], unique("scheduler_name")]


class SchedulerConfiguration(Section):
    """The part of a KubeSchedulerConfiguration that applies to clusters."""

    profiles: Profiles = ()


class PlacementSettings(Section):
    strategy: Strategy = "BestFit"
    """How many workers are asked to admit a job. BestFit asks the best one, and adds the next after
    spillAfter. AllAtOnce asks all. Incremental adds stepSize in each round."""
    spill_after: SpillAfter = 5.0
    """How long BestFit waits for a worker before it adds the next. 0s, or at least 100ms."""
    max_nominations: Count = 3
    """The most workers that BestFit asks at a time."""
    step_size: Count = 3
    """How many workers Incremental adds in each round."""
    reserve_after: Duration = 4 * 3600.0
    """How long a job is overtaken before BestFit reserves room for it against jobs of its own
    priority. Against lower priorities it does so at once."""
    dra: bool = False
    """Whether a job goes only to workers that have the DRA device classes that it claims."""
    check_secrets: bool = True
    """Whether a job goes only to workers that have the Secrets that it needs. Only their metadata
    is asked for."""
    plugin_cache_dir: Folder | None = None
    """Where downloaded plugins are kept for the next start. Unset, it is
    multicluster-dispatcher/plugins in $XDG_CACHE_HOME or ~/.cache."""
    profiles: Profiles = ()
    """Sets of plugins, like kube-scheduler's profiles. With none, the default plugins apply. They
    are reloaded when the file changes; all other keys need a restart."""

    def resolved_profiles(self) -> tuple[ResolvedProfile, ...]:
        """The profiles in force: those listed, or else the default one."""
        return tuple(self._resolve(profile) for profile in self.profiles or (Profile(),))

    def _resolve(self, profile: Profile) -> ResolvedProfile:
        values = {name: getattr(self, name) if own is None else own for name, own in profile}
        return ResolvedProfile.model_validate(values)
