"""Varied nodes, pods and pod sets, from a `random.Random`; and a worker that needs no server."""

from itertools import count

from dispatcher.estimator_server.watcher import NodeWatcher
from dispatcher.placement.job import PodSet
from tests.support.nodes import GPU, container, node, pod

ZONE = "topology.kubernetes.io/zone"
HUGE_PAGES = "hugepages-2Mi"
_MACHINES = {
    "small": {"cpu": "7910m", "memory": "31Gi", "pods": "29"},
    "compute": {"cpu": "64", "memory": "128Gi", "ephemeral-storage": "500G"},
    "memory": {"cpu": "32", "memory": "512Gi", HUGE_PAGES: "8Gi"},
    "gpu": {"cpu": "96", "memory": "768Gi", "ephemeral-storage": "2Ti", GPU: "8", "pods": "250"},
}
_TAINTS = [
    {"key": "spot", "value": "true", "effect": "NoSchedule"},
    {"key": "team", "value": "a", "effect": "NoExecute"},
    {"key": "old", "effect": "PreferNoSchedule"},
    {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"},
]
_TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "spot", "operator": "Exists"},
    {"key": "spot", "value": "false"},
    {"key": "team", "operator": "Equal", "value": "a"},
    {"key": "team", "value": "a", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"},
]
_EXPRESSIONS = [
    {"key": ZONE, "operator": "In", "values": ["a", "b"]},
    {"key": "machine", "operator": "NotIn", "values": ["small", "gpu"]},
    {"key": "fast", "operator": "NotIn", "values": [""]},
    {"key": "fast", "operator": "Exists"},
    {"key": "fast", "operator": "DoesNotExist"},
    {"key": "rack", "operator": "Gt", "values": ["60"]},
    {"key": "rack", "operator": "Lt", "values": ["180"]},
]
_INVALID_EXPRESSIONS = [
    {"key": "rack", "operator": "Gt", "values": ["many"]},
    {"key": "rack", "operator": "NotIn"},
    {"key": "rack", "operator": "Exists", "values": ["1"]},
    {"key": "rack", "operator": "Near", "values": ["1"]},
]


def some_node(random, name):
    machine = random.choice(list(_MACHINES))
    labels = {"machine": machine, ZONE: random.choice("abc"), "rack": str(random.randrange(250))}
    if random.random() < 0.5:
        labels["fast"] = ""
    taints = [each for each in _TAINTS if random.random() < 0.08]
    cordoned = random.random() < 0.05
    return node(name, _MACHINES[machine], labels=labels, taints=taints, cordoned=cordoned)


def some_requests(random):
    requests = {
        "cpu": f"{random.choice([10, 100, 250, 700, 1500, 4000])}m",
        "memory": random.choice(["64Mi", "500M", "1Gi", "3.5Gi", "12Gi"]),
    }
    rare = {GPU: random.choice("124"), HUGE_PAGES: "512Mi", "ephemeral-storage": "40Gi"}
    return requests | {name: amount for name, amount in rare.items() if random.random() < 0.07}


def some_pod(random, name, namespace, on):
    spec = {"containers": [container(some_requests(random))]}
    if random.random() < 0.2:
        spec["containers"].append(container({"cpu": "50m"}, "second"))
    if random.random() < 0.2:
        spec["initContainers"] = [container(some_requests(random), "first")]
    return pod(name, namespace, on, **spec)


def some_pod_set(random, node_names):
    def term():
        expressions = random.sample(_EXPRESSIONS, random.randrange(3))
        if random.random() < 0.1:
            expressions.append(random.choice(_INVALID_EXPRESSIONS))
        operator, name = random.choice(["In", "NotIn"]), random.choice(node_names)
        fields = [{"key": "metadata.name", "operator": operator, "values": [name]}]
        return {"matchExpressions": expressions, "matchFields": fields * (random.random() < 0.2)}

    spec = {"tolerations": random.sample(_TOLERATIONS, random.randrange(3))}
    if random.random() < 0.25:
        spec["nodeSelector"] = {"machine": random.choice(list(_MACHINES))}
    if random.random() < 0.4:
        spec |= requiring(*(term() for _ in range(random.randint(1, 3))))
    return pod_set(some_requests(random), random.choice([1, 1, 2, 3, 8]), **spec)


def requiring(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    node_affinity = {"requiredDuringSchedulingIgnoredDuringExecution": required}
    return {"affinity": {"nodeAffinity": node_affinity}}


def pod_set(requests=None, replicas=1, **spec):
    return PodSet("main", replicas, {"spec": {"containers": [container(requests)], **spec}})


class FedWorker(NodeWatcher):
    """Takes events as its watches would hand them over."""

    def __init__(self, *objects):
        super().__init__()
        self._versions = count(1)
        self.nodes.healthy = self.pods.healthy = True
        self.see(*objects)

    def see(self, *objects, deleted=False):
        for obj in objects:
            informer = self.nodes if obj["kind"] == "Node" else self.pods
            version = str(next(self._versions))
            metadata = {"uid": version.zfill(36), **obj["metadata"], "resourceVersion": version}
            trimmed = informer.scope.trim({**obj, "metadata": metadata})
            informer.cache.observe(trimmed, deleted=deleted)
