"""A worker's cordon: a taint on its MultiKueueCluster, and annotations that say why and until when.

The annotations count only beside the taint, so whoever removes that calls off the drain too.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from dispatcher.kube.meta import annotations_of, timestamp, unix_time
from dispatcher.kube.resources import Json
from dispatcher.kube.taints import BadTaint, parse_taints
from dispatcher.kueue import names
from dispatcher.kueue.keys import MAX_NAME_LENGTH, AnnotatedKind, problem_of
from dispatcher.telemetry.text import printable

CORDON_KEYS = (names.CORDON_REASON, names.DRAIN_DEADLINE, names.DRAIN_FORCE)
MAX_REASON_LENGTH = MAX_NAME_LENGTH


@dataclass(frozen=True, slots=True)
class Cordon:
    reason: str = ""
    """The administrator's words, made printable."""
    deadline: float | None = None
    """The Unix time from which the dispatcher evicts the worker's jobs. None if it does not."""
    force: bool = False
    """Whether it then evicts even those that a drain would leave."""
    problem: str = ""
    """What is wrong with the annotations. There is no deadline then."""

    @classmethod
    def on(cls, cluster: Json) -> "Cordon | None":
        """None if the worker is not cordoned."""
        annotations = annotations_of(cluster)
        with suppress(BadTaint):  # placement reports it
            taints = parse_taints(annotations.get(names.TAINTS, ""))
            if any(each.key == names.CORDONED for each in taints):
                return cls.from_annotations(annotations)
        return None

    @classmethod
    def from_annotations(cls, annotations: Mapping[str, str]) -> "Cordon":
        own = {key: annotations[key] for key in CORDON_KEYS if key in annotations}
        reason = printable(own.get(names.CORDON_REASON, ""), MAX_REASON_LENGTH)
        if problem := problem_of(AnnotatedKind.CLUSTER, {"annotations": own}):
            return cls(reason, problem=problem)
        deadline = unix_time(own[names.DRAIN_DEADLINE]) if names.DRAIN_DEADLINE in own else None
        return cls(reason, deadline, own.get(names.DRAIN_FORCE) == "true")

    def as_annotations(self) -> dict[str, str]:
        values = {
            names.CORDON_REASON: self.reason,
            names.DRAIN_DEADLINE: "" if self.deadline is None else timestamp(self.deadline),
            names.DRAIN_FORCE: "true" if self.force else "",
        }
        return {key: value for key, value in values.items() if value}

    @property
    def when(self) -> str:
        """The deadline, for people."""
        return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.deadline))

    def is_due(self, now: float) -> bool:
        return self.deadline is not None and self.deadline <= now

    def with_reason(self, text: str) -> str:
        return f"{text}: {self.reason}" if self.reason else text
