"""The Pods record: what a job's Pods on its worker are doing, as typed data.

Events and the tools' output are rendered from it. `records` stores it.

A job whose Pods start within `SLOW_START_SECONDS` and stay well never has one, so it costs no
write. A record is removed when they are well again, and stays on a job that has failed.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

from pydantic import TypeAdapter, ValidationError

from dispatcher.telemetry.text import printable

SLOW_START_SECONDS = 10
"""Pods that do not run this long after the Workload's admission get a record."""
MAX_TROUBLES = 4
MAX_TEXT = 600
"""Of a worker's message. Pod Security's is the longest that is worth reading."""
_MAX_NAME = 253
_MAX_REASON = 64


class TroubleCode(StrEnum):
    """The likeliest to need somebody's help come first."""

    NOT_CREATED = "FailedCreate"
    """The worker refuses to create Pods, as for Pod Security or a ResourceQuota."""
    IMAGE = "ImageError"
    CONFIG = "ContainerConfigError"
    """A container cannot be created, as when a Secret is missing."""
    UNSCHEDULABLE = "Unschedulable"
    CRASH_LOOP = "CrashLoop"
    """A container has failed, and is being restarted in its Pod."""
    FAILED = "PodFailed"
    EVICTED = "PodEvicted"
    """The worker stopped the Pod: for a node's pressure, a drain or a preemption."""

    @property
    def has_ended(self) -> bool:
        """Whether it tells of Pods that are over, which others may have replaced."""
        return self in (TroubleCode.FAILED, TroubleCode.EVICTED)


_PREDICATES = {  # of one Pod, and of several
    TroubleCode.NOT_CREATED: ("cannot be created", "cannot be created"),
    TroubleCode.IMAGE: ("cannot pull an image", "cannot pull an image"),
    TroubleCode.CONFIG: ("cannot start a container", "cannot start a container"),
    TroubleCode.UNSCHEDULABLE: ("is unschedulable", "are unschedulable"),
    TroubleCode.CRASH_LOOP: ("is crashing", "are crashing"),
    TroubleCode.FAILED: ("has failed", "have failed"),
    TroubleCode.EVICTED: ("was evicted", "were evicted"),
}


@dataclass(frozen=True, slots=True)
class PodTrouble:
    """What is wrong with `count` Pods. The details are those of one of them."""

    code: TroubleCode
    count: int = 1
    pod: str = ""
    container: str = ""
    reason: str = ""
    """The worker's, such as ImagePullBackOff or OOMKilled."""
    message: str = ""
    """The worker's. Never a container's termination message, which can be the end of its log."""
    exit_code: int | None = None
    since: int = 0
    """As a Unix time on the worker, or 0 if that is not known."""
    is_lasting: bool = False
    """For `NOT_CREATED`: whether the refusal stands until somebody changes the job or the worker.

    One by a ResourceQuota that is used up, or by a webhook that is down, passes by itself.
    """

    def clipped(self) -> "PodTrouble":
        return replace(
            self,
            pod=printable(self.pod, _MAX_NAME),
            container=printable(self.container, _MAX_REASON),
            reason=printable(self.reason, _MAX_REASON),
            message=printable(self.message, MAX_TEXT),
        )

    @property
    def headline(self) -> str:
        """Such as "2 Pods are crashing"."""
        one, several = _PREDICATES[self.code]
        return f"1 Pod {one}" if self.count == 1 else f"{self.count} Pods {several}"

    @property
    def cause(self) -> str:
        """Such as "OOMKilled, exit code 137", followed by the worker's message."""
        exit_code = "" if self.exit_code is None else f"exit code {self.exit_code}"
        reason = "" if self.reason == self.code else self.reason
        brief = ", ".join(filter(None, (reason, exit_code)))
        return ": ".join(filter(None, (brief, self.message)))

    def describe(self) -> str:
        """Such as "1 Pod has failed (train-x7k2p, container main): OOMKilled, exit code 137"."""
        pod = f"such as {self.pod}" if self.pod and self.count > 1 else self.pod
        where = ", ".join(filter(None, (pod, self.container and f"container {self.container}")))
        subject = f"{self.headline} ({where})" if where else self.headline
        return ": ".join(filter(None, (subject, self.cause)))


@dataclass(frozen=True, slots=True)
class PodCounts:
    """By phase, but for `ready`, which counts some of those that are `running`."""

    pending: int = 0
    running: int = 0
    ready: int = 0
    succeeded: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.pending + self.running + self.succeeded + self.failed

    def describe(self) -> str:
        """Such as "2 running, 1 pending", or "none"."""
        phases = ("running", "pending", "succeeded", "failed")
        counted = (f"{count} {phase}" for phase in phases if (count := getattr(self, phase)))
        return ", ".join(counted) or "none"


@dataclass(frozen=True, slots=True)
class PodsRecord:
    cluster: str
    counts: PodCounts = PodCounts()
    troubles: tuple[PodTrouble, ...] = ()
    """In the order of their codes. With none, the Pods are slow to appear or to start."""
    is_visible: bool = True
    """False if the dispatcher cannot see the job's Pods, so that nothing is known of them."""
    is_final: bool = False
    """Whether it was written after the job had failed. It then changes no more."""

    @classmethod
    def from_json(cls, text: str) -> "PodsRecord | None":
        try:
            return _JSON.validate_json(text, strict=True)._bounded()
        except ValidationError:
            return None

    def to_json(self) -> str:
        """At most 16 KiB."""
        return _JSON.dump_json(self._bounded(), exclude_defaults=True).decode()

    def trouble(self, code: TroubleCode) -> PodTrouble | None:
        return next((each for each in self.troubles if each.code is code), None)

    @property
    def reason(self) -> str:
        """In one word: the first trouble's code, or else Starting or NotVisible."""
        if self.troubles:
            return self.troubles[0].code.value
        return "Starting" if self.is_visible else "NotVisible"

    @property
    def message(self) -> str:
        """The record in a sentence for each trouble. It names the worker."""
        sentences = [each.describe().rstrip(".") for each in self.troubles] or [self._progress]
        return f'On "{self.cluster}", {". ".join(sentences)}.'

    @property
    def _progress(self) -> str:
        if not self.is_visible:
            return "the dispatcher cannot see the job's Pods"
        if not self.counts.total:
            return "the job has no Pods yet"
        return f"the job's Pods are starting: {self.counts.describe()}"

    def _bounded(self) -> "PodsRecord":
        troubles = tuple(each.clipped() for each in self.troubles[:MAX_TROUBLES])
        return replace(self, cluster=printable(self.cluster, _MAX_NAME), troubles=troubles)


_JSON = TypeAdapter(PodsRecord)
