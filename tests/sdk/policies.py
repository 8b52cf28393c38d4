"""The policies that the guests implement too, in Python."""

import math

from dispatcher.placement import (
    Code,
    Plugin,
    PluginError,
    PostFilterResult,
    PreFilterResult,
    Status,
)


class Cost(Plugin):
    def __init__(self, config):
        self.label = config.get("label", "price")
        self.max_price = config.get("maxPrice", math.inf)

    def price(self, cluster):
        try:
            price = float(cluster.labels[self.label])
        except (KeyError, ValueError):
            return math.inf
        return price if price >= 0 else math.inf

    def filter(self, state, job, cluster):
        if self.price(cluster) <= self.max_price:
            return None
        if self.price(cluster) == math.inf:
            return Status.unresolvable(f"has no price in label {self.label}")
        return Status.unresolvable("costs more than maxPrice")

    def pre_score(self, state, job, clusters):
        state["cheapest"] = min(map(self.price, clusters))
        return Status.skip() if state["cheapest"] == math.inf else None

    def score(self, state, job, cluster):
        price, cheapest = self.price(cluster), state["cheapest"]
        return 100 if price <= cheapest else min(math.floor(100 * cheapest / price + 0.5), 99)


class Probe(Plugin):
    """Uses every hook and reads every field. Annotations and labels tell it what to do."""

    reserved = False
    last_bound = ""

    def queue_sort(self, job):
        if job.annotations.get("do") == "panic":
            raise RuntimeError("asked to")
        try:
            return int(job.annotations.get("key", job.turn))
        except ValueError:
            raise PluginError("bad key") from None

    def pre_filter(self, state, job, clusters):
        state["job"] = job.name
        if job.annotations.get("do") == "skip":
            return Status.skip()
        if job.annotations.get("do") == "panic":
            raise RuntimeError("asked to")
        only = job.annotations.get("only")
        return None if only is None else PreFilterResult(only.split())

    def filter(self, state, job, cluster):
        refuse = cluster.labels.get("refuse")
        if job.annotations.get("do") == "echo":
            return Status.unresolvable(_echo(job, cluster))
        if refuse == "softly" and state.get("exempt") != cluster.name:
            return Status.unschedulable(f"not {state['job']}")
        if refuse == "for-a-minute" and state.waited < 60:
            return Status.unschedulable("too early", retry_after=60 - state.waited)
        return Status.unresolvable("never") if refuse == "firmly" else None

    def post_filter(self, state, job, refusals):
        for name, status in refusals.items():
            if status.code is Code.UNSCHEDULABLE and status.reason.endswith(job.name):
                state["exempt"] = name
                return PostFilterResult(name)
        return Status.unschedulable("")

    def pre_score(self, state, job, clusters):
        return Status.skip() if job.annotations.get("do") == "skip" else None

    def score(self, state, job, cluster):
        try:
            return int(cluster.labels.get("size", 1))
        except ValueError:
            raise PluginError("bad size") from None

    def normalize_score(self, state, job, scores):
        return {name: score * 100 // max(scores.values()) for name, score in scores.items()}

    def reserve(self, state, job, cluster):
        taken, self.reserved = self.reserved, True
        return Status.unschedulable("taken") if taken else None

    def unreserve(self, state, job, cluster):
        self.reserved = False

    def permit(self, state, job, cluster):
        if uid := job.annotations.get("allow"):
            return state.waiting.get(uid).allow(self.name)
        if uid := job.annotations.get("reject"):
            return state.waiting.get(uid).reject(self.name, "outbid")
        return Status.wait("for a partner", 1.5)

    def pre_bind(self, state, job, cluster):
        if cluster.name == self.last_bound:
            return Status.unschedulable(f"{job.name} is one too many")
        return None

    def post_bind(self, state, job, cluster):
        self.last_bound = cluster.name


def _echo(job, cluster):
    pods, taint, classes = job.pod_sets[0], cluster.taints[0], cluster.device_classes
    limit = -1 if job.time_limit is None else round(job.time_limit * 1000)
    words = [
        *(job.uid, job.namespace, job.name, job.kind, job.labels["team"], job.queue, job.priority),
        *(job.created, round(job.created_at * 1000), limit),
        *(job.requests["memory"], *job.device_classes, *job.failed_on, "|"),
        *(pods.name, pods.count, pods.requests["cpu"], pods.node_selector["disk"], *pods.images),
        *("|", cluster.annotations["note"], taint.key, taint.value, taint.effect, cluster.backlog),
        -1 if classes is None else len(classes),
    ]
    if queue := cluster.queue:
        (flavor,) = queue.flavors
        words += ["|", queue.name, flavor.name, flavor.node_labels["disk"], *flavor.quotas["cpu"]]
    return " ".join(map(str, words))
