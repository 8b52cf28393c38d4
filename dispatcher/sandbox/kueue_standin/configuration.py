"""The part of Kueue's Configuration that the stand-in honours, with Kueue's keys and defaults."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")


def _seconds(duration: object) -> float:
    if not (isinstance(duration, str) and duration and not _TERM.sub("", duration)):
        raise ValueError("must be a duration such as 1m30s")
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _TERM.findall(duration))


_Seconds = Annotated[float, BeforeValidator(_seconds)]


class _KueueSection(BaseModel):
    """Refuses unknown keys, so that no test relies on a setting that the stand-in ignores."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, validate_by_name=True
    )


class RequeuingStrategy(_KueueSection):
    backoff_base_seconds: int = 60
    backoff_max_seconds: int = 3600


class WaitForPodsReady(_KueueSection):
    timeout: _Seconds = 30 * 60
    recovery_timeout: _Seconds | None = None
    """By default the same as `timeout`."""
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()


class Transformation(_KueueSection):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    outputs: dict[str, str | int] = Field(default_factory=dict)


class Resources(_KueueSection):
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    transformations: tuple[Transformation, ...] = ()


class FeatureGates(_KueueSection):
    """As the sandbox sets them in a real Kueue v0.19. In v0.20, the first two are on by default."""

    honours_preemption_gates: bool = Field(True, alias="MultiKueueOrchestratedPreemption")
    gives_reasons: bool = Field(False, alias="UnadmittedWorkloadsObservability")
    marks_new_workloads: bool = Field(False, alias="UnadmittedWorkloadsExplicitStatus")

    def reason(self, specific: str, plain: str = "Pending") -> str:
        """For a Workload without quota."""
        return specific if self.gives_reasons else plain


class KueueConfiguration(_KueueSection):
    feature_gates: FeatureGates = FeatureGates()
    wait_for_pods_ready: WaitForPodsReady = WaitForPodsReady()
    resources: Resources = Resources()
