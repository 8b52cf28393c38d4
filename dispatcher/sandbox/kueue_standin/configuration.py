"""The part of Kueue's Configuration that the stand-in honours, with Kueue's keys and defaults."""

from typing import Literal

from pydantic import Field

from dispatcher.settings.section import Section
from dispatcher.settings.values import Duration


class RequeuingStrategy(Section):
    backoff_base_seconds: int = 60
    backoff_max_seconds: int = 3600


class WaitForPodsReady(Section):
    timeout: Duration = 30 * 60
    recovery_timeout: Duration | None = None
    """By default the same as `timeout`."""
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()


class Transformation(Section):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    outputs: dict[str, str | int] = Field(default_factory=dict)


class Resources(Section):
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    transformations: tuple[Transformation, ...] = ()


class FeatureGates(Section):
    """As the sandbox sets them in a real Kueue v0.19. In v0.20, the first two are on by default."""

    honours_preemption_gates: bool = Field(True, alias="MultiKueueOrchestratedPreemption")
    gives_reasons: bool = Field(False, alias="UnadmittedWorkloadsObservability")
    marks_new_workloads: bool = Field(False, alias="UnadmittedWorkloadsExplicitStatus")

    def reason(self, specific: str, plain: str = "Pending") -> str:
        """For a Workload without quota."""
        return specific if self.gives_reasons else plain


class KueueConfiguration(Section):
    feature_gates: FeatureGates = FeatureGates()
    wait_for_pods_ready: WaitForPodsReady = WaitForPodsReady()
    resources: Resources = Resources()
