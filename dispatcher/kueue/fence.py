"""A Namespace's fence: the selector that its jobs' workers must match.

It fails closed. A fence that cannot be read has no worker inside, and no worker is inside for want
of a label that nobody has set yet.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json
from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kueue import keys, names
from dispatcher.telemetry.text import printable, sentence

HOW_TO_MOVE = (
    "If the fence is right, you can move the job, which starts it again: set its Workload's "
    "spec.active to false, and then to true"
)

_MAX_QUOTED = 200
_OF_INSTALLERS = ("app.kubernetes.io/", "helm.sh/", "kustomize.toolkit.fluxcd.io/")


@dataclass(frozen=True, slots=True)
class Fence:
    text: str = ""
    selector: Selector = field(default_factory=Selector)
    problem: str | None = None
    """Why it cannot be read."""

    @classmethod
    def on(cls, namespace: Json) -> "Fence | None":
        text = annotations_of(namespace).get(names.CLUSTER_SELECTOR)
        if problem := keys.problem_of_namespace(namespace["metadata"]):
            return cls(printable(text or "", _MAX_QUOTED), problem=printable(problem))
        return None if text is None else cls.parse(text)

    @classmethod
    def parse(cls, text: str) -> "Fence":
        shown, key = printable(text.strip(), _MAX_QUOTED), f"annotation {names.CLUSTER_SELECTOR}"
        try:
            selector = Selector.parse(text)
        except BadSelector as error:
            return cls(shown, problem=printable(f"{key} is malformed: {error}"))
        if not selector.requirements:  # as from a template whose value was not set
            return cls(problem=f"{key} is empty; give it a selector, or remove it")
        return cls(shown, selector)

    def why_outside(self, labels: Mapping[str, str] | None) -> str | None:
        """Of a worker with those labels. `None` is for one without a MultiKueueCluster."""
        if self.problem:
            return f"outside the namespace's fence, which is invalid: {self.problem}"
        if labels is None:
            return self.outside("it has no MultiKueueCluster")
        if not self.selector.matches(labels):
            return self.outside()
        for each in self.selector.requirements:
            if each.operator == "NotIn" and each.key not in labels:
                return self.outside(f"it has no label {each.key}")
        is_negative = all(each.operator == "DoesNotExist" for each in self.selector.requirements)
        if is_negative and all(key.startswith(_OF_INSTALLERS) for key in labels):
            return self.outside("it has no labels yet")
        return None

    def outside(self, cause: str = "") -> str:
        words = f'outside the namespace\'s fence "{self.text}"'
        return f"{words}, since {cause}" if cause else words

    def why_invalid(self, namespace: str) -> str | None:
        return self.problem and f"Namespace {namespace}: {self.problem}"

    def why_empty(self, namespace: str, refusals: Mapping[str, str]) -> str:
        """For a queue whose workers are all outside, each for the reason given."""
        noted = (f"{name} is {why}" for name, why in refusals.items() if why != self.outside())
        cause = next(noted, None)
        return (
            f'the fence of Namespace {namespace}, "{self.text}", matches no worker of the queue'
            f"{f' ({cause})' if cause else ''}. Use another queue, or ask an operator to label a "
            f"worker or to change the Namespace's annotation {names.CLUSTER_SELECTOR}"
        )


def runs_outside(cluster: str, why: str) -> str:
    where = sentence(f'The job runs on "{cluster}", which is {why}')
    return f"{where} It runs on, but gets no more Pods, edits, ConfigMaps or Secrets"
