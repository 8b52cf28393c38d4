"""The labels and annotations of a MultiKueueCluster that decide which jobs it gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dispatcher.kube.meta import LAST_APPLIED, annotations_of, labels_of
from dispatcher.kube.resources import Json
from dispatcher.kube.taints import Taint
from dispatcher.kueue import names
from dispatcher.tools.membership.changes import MADE_BY_JOIN
from dispatcher.tools.membership.cordon import taints_of

RESERVED_ANNOTATIONS = {
    names.NAMESPACE_SELECTOR: "use --namespace-selector",
    names.TAINTS: "use --taint",
    names.PRICES: "use --prices",
    names.DEAD: "use `dispatcher declare-dead`",
    names.CORDON_REASON: "use `dispatcher cordon --reason`",
    names.DRAIN_DEADLINE: "use `dispatcher drain --grace`",
    names.DRAIN_FORCE: "use `dispatcher drain --grace --force`",
    names.WORKER_UID: "join sets it",
    names.WORKER_IDENTITY: "the dispatcher sets it",
    LAST_APPLIED: "kubectl sets it",
}


@dataclass(frozen=True, slots=True)
class Attributes:
    """What `join`'s flags set. Anything that they do not mention stays as it is."""

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Taint] = ()
    namespace_selector: str | None = None
    prices: str | None = None
    """Empty to remove them."""

    def patch_of(self, cluster: Json | None) -> Json:
        """A patch of its metadata. A taint replaces one with the same key and effect."""
        annotations: Json = dict(self.annotations)
        if self.prices:
            annotations[names.PRICES] = self.prices
        elif self.prices == "" and cluster:
            annotations[names.PRICES] = None
        if self.namespace_selector:
            annotations[names.NAMESPACE_SELECTOR] = self.namespace_selector
        if self.taints:
            taints = (*(taints_of(cluster) if cluster else ()), *self.taints)
            latest = {(each.key, each.effect): each for each in taints}
            annotations[names.TAINTS] = ",".join(map(str, latest.values()))
        return {"labels": dict(self.labels), "annotations": annotations}


def flags_restoring(cluster: Json) -> list[str]:
    """Flags for `join`. A malformed value is kept, so that `join` reports it."""
    annotations, flags = annotations_of(cluster), []
    if selector := annotations.get(names.NAMESPACE_SELECTOR, "").strip():
        flags += ["--namespace-selector", selector]
    for taint in map(str.strip, annotations.get(names.TAINTS, "").split(",")):
        if taint and not taint.startswith((f"{names.CORDONED}:", f"{names.CORDONED}=")):
            flags += ["--taint", taint]
    if prices := annotations.get(names.PRICES, "").strip():
        flags += ["--prices", prices]
    for flag, found, skipped in (
        ("--label", labels_of(cluster), MADE_BY_JOIN),
        ("--annotation", annotations, RESERVED_ANNOTATIONS),
    ):
        for key in sorted(found.keys() - skipped.keys()):
            flags += [flag, f"{key}={found[key]}"]
    return flags
