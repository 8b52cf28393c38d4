"""The pod sets of a job whose Workload the dispatcher makes."""

import hashlib
import re
from dataclasses import dataclass

import orjson

from dispatcher.jobs.adapter import BadJob, JobAdapter
from dispatcher.jobs.fields import value_at
from dispatcher.kube.meta import annotations_of, merged
from dispatcher.kube.quantity import BadQuantity, to_milli
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, names
from dispatcher.kueue.keys import MAX_LIST_LENGTH

_MAX_COUNT = 2**31 - 1
_DEFAULT_NAME = "main"
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-\w+|[a-z0-9.-]+/[\w.-]+", re.ASCII)
_EXAMPLE = '"pods=2,cpu=500m,memory=1Gi", for the most Pods at once and the requests of each'


class UnstatedSize(BadJob):
    """The adapter leaves the size to the job's annotation, and the job has none."""


class AdapterFailure(BadJob):
    """The adapter has no usable answer for the job. It is likelier at fault than the job is."""


@dataclass(frozen=True, slots=True)
class JobSize:
    pod_sets: list[Json]
    """As in a Workload's spec."""

    @property
    def digest(self) -> str:
        """Webhooks and defaults change a Workload's pod sets, so only this shows an edit."""
        # An expression may list a map's values in another order in each process.
        by_name = {each["name"]: each for each in self.pod_sets}
        text = orjson.dumps(by_name, option=orjson.OPT_SORT_KEYS)
        return hashlib.sha256(text).hexdigest()[:16]


def size_of(adapter: JobAdapter, job: Json) -> JobSize:
    """From the adapter, or else from the job's annotation. It may raise `BadJob`."""
    pod_sets = adapter.pod_sets(job) or [{"template": {"spec": {}}}]
    if _leaves_size_open(pod_sets):
        pod_sets = [merged(pod_sets[0], _declared_by(job))]
    if len(pod_sets) > api.MAX_POD_SETS:
        raise BadJob(f"it has {len(pod_sets)} pod sets, and Kueue allows {api.MAX_POD_SETS}")
    checked = [_checked(each) for each in pod_sets]
    seen = [each["name"] for each in checked]
    if repeated := next((name for name in seen if seen.count(name) > 1), None):
        raise BadJob(f"two of its pod sets are named {repeated}")
    return JobSize(checked)


def _leaves_size_open(pod_sets: list[Json]) -> bool:
    """Such a pod set still gives the job's priority class, node selector and the like."""
    spec = value_at(pod_sets[0], ("template", "spec"))
    has_no_containers = isinstance(spec, dict) and "containers" not in spec
    return len(pod_sets) == 1 and has_no_containers and "count" not in pod_sets[0]


def _checked(pod_set: object) -> Json:
    shape = "a pod set must be a map with a template, and perhaps a name and a count"
    if not isinstance(pod_set, dict):
        raise AdapterFailure(shape)
    if others := pod_set.keys() - {"name", "count", "template"}:
        raise AdapterFailure(f"{shape}, but one has the key {min(map(str, others))[:64]!r}")
    name, count = pod_set.get("name", _DEFAULT_NAME), pod_set.get("count", 1)
    if not (isinstance(name, str) and _NAME.fullmatch(name := name.lower())):
        raise BadJob(f"a pod set's name must be a DNS label, not {str(name)[:64]!r}")
    if type(count) is not int:
        raise BadJob(f"the count of pod set {name} must be a whole number, not {count!r:.64}")
    if not 0 <= count <= _MAX_COUNT:
        raise BadJob(f"the count of pod set {name} must be 0 or more, not {count}")
    template = pod_set.get("template")
    spec = template.get("spec") if isinstance(template, dict) else None
    if not (isinstance(spec, dict) and isinstance(spec.get("containers"), list)):
        raise BadJob(f"the template of pod set {name} must have spec.containers")
    return {"name": name, "count": count, "template": template}


def _declared_by(job: Json) -> Json:
    if (text := annotations_of(job).get(names.SIZE)) is None:
        raise UnstatedSize(
            f"it does not state its size. Add the annotation {names.SIZE}: {_EXAMPLE}"
        )
    try:
        requests = _amounts_in(text)
        pods = requests.pop("pods", "1")
        if not (pods.isascii() and pods.isdecimal() and int(pods)):
            raise BadQuantity(f"pods must be 1 or more, not {pods[:64]!r}")
    except BadQuantity as error:
        raise BadJob(f"annotation {names.SIZE}: {error}. Write it as in {_EXAMPLE}") from None
    container = {"name": _DEFAULT_NAME, "resources": {"requests": requests}}
    return {"count": int(pods), "template": {"spec": {"containers": [container]}}}


def _amounts_in(text: str) -> dict[str, str]:
    if len(text) > MAX_LIST_LENGTH:
        raise BadQuantity(f"it may have at most {MAX_LIST_LENGTH} characters")
    amounts: dict[str, str] = {}
    for entry in text.strip().removesuffix(",").split(","):
        resource, _, amount = (part.strip() for part in entry.partition("="))
        if not (resource == "pods" or _RESOURCE.fullmatch(resource)):
            raise BadQuantity(f"{resource[:64]!r} is not a resource such as cpu or nvidia.com/gpu")
        if resource in amounts:
            raise BadQuantity(f"it names {resource} twice")
        if to_milli(amount) < 0:
            raise BadQuantity(f"{resource} is negative")
        amounts[resource] = amount
    return amounts
