"""StatefulSet and LeaderWorkerSet.

Their controllers have no `managedBy` to make them ignore a job, so on the manager they make Pods
that stay gated, and would overwrite any status that we copied.
"""

from collections.abc import Collection
from copy import deepcopy

from dispatcher import Json, Resource, ServingAdapter, needs_in
from dispatcher_adapters.fields import LABELS_AND_ANNOTATIONS, count_of, paths, status_of
from dispatcher_adapters.gates import NOT_GATED, REMOTE, add_gate, gates_of, remove_gates

_ORIGIN_UID = "kueue.x-k8s.io/multikueue-origin-uid"
_SUSPENDED_BY = "kueue.x-k8s.io/pod-suspending-parent"
_SET_NAME = "leaderworkerset.sigs.k8s.io/name"


class _Serving(ServingAdapter):
    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        return None if all(REMOTE in gates_of(spec) for spec in self.pod_specs(job)) else NOT_GATED

    def held(self, job: Json) -> Json:
        held = deepcopy(job)
        for spec in self.pod_specs(held):
            add_gate(spec, REMOTE)
        return held

    def is_ignored_by_kueue(self, job: Json) -> bool:
        spec = job["spec"]
        template = spec.get("template") or spec["leaderWorkerTemplate"]["workerTemplate"]
        return _SUSPENDED_BY not in ((template.get("metadata") or {}).get("annotations") or {})

    def copy_of(self, job: Json) -> Json:
        copy = deepcopy(job)
        for spec in self.pod_specs(copy):
            remove_gates(spec, REMOTE)
        # The worker's Kueue works out the names of the mirrors from this.
        metadata = copy["metadata"]
        metadata["annotations"] = {
            **(metadata.get("annotations") or {}),
            _ORIGIN_UID: metadata["uid"],
        }
        return copy

    def runs_at_most_once(self, job: Json) -> bool:
        return True

    def is_ready(self, copy: Json) -> bool:
        return count_of(status_of(copy), "readyReplicas", 0) >= count_of(copy["spec"], "replicas")

    def status_from(self, job: Json, copy: Json) -> Json:
        return self.status_without_copy(job)

    def status_without_copy(self, job: Json) -> Json:
        return status_of(job)


class StatefulSet(_Serving):
    name = "statefulset"
    resource = Resource("apps", "v1", "StatefulSet", "statefulsets")
    forwarded_fields = (
        *LABELS_AND_ANNOTATIONS,
        *paths(
            "spec",
            "minReadySeconds",
            "ordinals",
            "persistentVolumeClaimRetentionPolicy",
            "revisionHistoryLimit",
            "template",
            "updateStrategy",
        ),
    )
    size_fields = paths("spec", "replicas")  # Kueue allows only a change to or from zero

    def needs(self, job: Json) -> set[tuple[str, str]]:
        return _needs_beside_claims(self.pod_specs(job), job["spec"], job["metadata"]["name"])

    def parent_of(self, pod: Json) -> str | None:
        if _SET_NAME in (pod["metadata"].get("labels") or {}):
            return None  # a LeaderWorkerSet is made of StatefulSets
        owners = pod["metadata"].get("ownerReferences") or ()
        return next((each["name"] for each in owners if each["kind"] == "StatefulSet"), None)


class LeaderWorkerSet(_Serving):
    name = "leaderworkerset.x-k8s.io/leaderworkerset"
    resource = Resource("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets")
    forwarded_fields = (
        *LABELS_AND_ANNOTATIONS,
        *paths("spec", "replicas", "rolloutStrategy", "startupPolicy"),
        *paths("spec.leaderWorkerTemplate", "leaderTemplate", "workerTemplate", "restartPolicy"),
    )
    forwards_other_edits = False

    def needs(self, job: Json) -> set[tuple[str, str]]:
        group = job["spec"]["leaderWorkerTemplate"]
        return _needs_beside_claims(self.pod_specs(job), group, job["metadata"]["name"])

    def parent_of(self, pod: Json) -> str | None:
        return (pod["metadata"].get("labels") or {}).get(_SET_NAME)

    def edits_to_forward(self, job: Json, copy: Json) -> Json | None:
        """A new replica's Pods stay gated on the worker until its own mirror is admitted."""
        wanted, found = (count_of(each["spec"], "replicas") for each in (job, copy))
        difference = None if wanted == found else {"spec": {"replicas": wanted}}
        return super().edits_to_forward(job, copy) or difference


def _needs_beside_claims(pod_specs: list[Json], parent: Json, name: str) -> set[tuple[str, str]]:
    """Each of `volumeClaimTemplates` replaces the volume of its name, with a claim for each Pod."""
    templates = [each["metadata"]["name"] for each in parent.get("volumeClaimTemplates") or ()]
    needs = needs_in(
        spec | {"volumes": [v for v in spec.get("volumes") or () if v["name"] not in templates]}
        for spec in pod_specs
    )
    made = tuple(f"{each}-{name}-" for each in templates)
    return {n for n in needs if not (n[0] == "PersistentVolumeClaim" and n[1].startswith(made))}
