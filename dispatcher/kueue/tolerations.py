"""The tolerations that a running Pod's owner adds, told apart from those that Kueue added."""

from collections.abc import Mapping, Sequence

from dispatcher.kube.resources import Json, Key
from dispatcher.kueue.workload import Workload


def added_by_kueue(workload: Workload, flavors: Mapping[Key, Json]) -> list[Json] | None:
    """Those of the Workload's flavors and checks. None unless all its flavors can be read."""
    sources = [
        update
        for check in workload.status.get("admissionChecks") or ()
        for update in check.get("podSetUpdates") or ()
    ]
    for assignment in workload.pod_set_assignments:
        for name in (assignment.get("flavors") or {}).values():
            if not (flavor := flavors.get(Key("", name))):
                return None
            sources.append(flavor.get("spec") or {})
    return [each for source in sources for each in _tolerations_of(source)]


def tolerations_to_forward(
    pod: Json, written: Json, copy: Json, kueues: Sequence[Json] | None
) -> Json | None:
    """A merge patch for a started copy. `written` is the Pod as its Workload has it."""
    if kueues is None or pod.get("kind") != "Pod":
        return None
    found = _tolerations_of(copy["spec"])
    known = [*_tolerations_of(written["spec"]), *kueues, *found]
    if not (added := [each for each in _tolerations_of(pod["spec"]) if each not in known]):
        return None
    # Kubernetes lets none go, but lets one's tolerationSeconds change.
    replaced = list(map(_without_seconds, added))
    wanted = _tolerations_of(pod["spec"])
    kept = [each for each in found if each in wanted or _without_seconds(each) not in replaced]
    return {"spec": {"tolerations": [*kept, *added]}}


def _tolerations_of(spec: Json) -> list[Json]:
    return spec.get("tolerations") or []


def _without_seconds(toleration: Json) -> Json:
    return {field: value for field, value in toleration.items() if field != "tolerationSeconds"}
