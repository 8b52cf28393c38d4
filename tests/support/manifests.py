"""Objects that only tests need. The fleet's own are in dispatcher.sandbox.manifests."""

from dispatcher.kube.meta import labels_of
from dispatcher.kube.resources import JOBS, Resource
from dispatcher.kueue import api
from dispatcher.sandbox.resources import new


def workload_for(job, name):
    """A Workload with no owner, like a mirror, that `job` could adopt as prebuilt."""
    assert job["kind"] == JOBS.kind
    template = job["spec"]["template"]
    defaults = {
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    containers = [defaults | each for each in template["spec"]["containers"]]
    pod_set = {
        "name": "main",
        "count": job["spec"]["parallelism"],
        "template": {**template, "spec": {**template["spec"], "containers": containers}},
    }
    spec = {"queueName": labels_of(job)[api.QUEUE_NAME], "podSets": [pod_set]}
    return new(api.WORKLOADS, name, job["metadata"]["namespace"], spec=spec)


def denying_job_updates(namespace, *, unless):
    """A policy and its binding. `unless` is a CEL expression."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}
    constraints = {
        "namespaceSelector": selector,
        "resourceRules": [rule | {"operations": ["UPDATE"]}],
    }
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": constraints,
            "validations": [{"expression": unless}],
        },
        "ValidatingAdmissionPolicyBinding": {
            "policyName": namespace,
            "validationActions": ["Deny"],
        },
    }
    group = "admissionregistration.k8s.io"
    return [new(Resource(group, "v1", k, ""), namespace, spec=spec) for k, spec in specs.items()]


def priority_class(name, value):
    return new(api.WORKLOAD_PRIORITY_CLASSES, name, value=value)


def rule(resource, *verbs, subresource=""):
    """An RBAC rule, for `Cluster.service_account`."""
    name = f"{resource.plural}/{subresource}" if subresource else resource.plural
    return {"apiGroups": [resource.group], "resources": [name], "verbs": list(verbs)}
