"""StatefulSet and LeaderWorkerSet.

Their controllers cannot be told to stand aside, so on the manager they make Pods that stay gated,
and would overwrite any status that we copied.
"""

from collections.abc import Collection
from copy import deepcopy

from dispatcher import JobAdapter, Json, Resource
from dispatcher_adapters.fields import count_of, status_of
from dispatcher_adapters.gates import NOT_GATED, REMOTE, add_gate, gates_of, remove_gates

_ORIGIN_UID = "kueue.x-k8s.io/multikueue-origin-uid"


class _Serving(JobAdapter):
    reports_status = False

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        return None if all(REMOTE in gates_of(spec) for spec in self.pod_specs(job)) else NOT_GATED

    def held(self, job: Json) -> Json:
        held = deepcopy(job)
        for spec in self.pod_specs(held):
            add_gate(spec, REMOTE)
        return held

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

    def status_from(self, job: Json, copy: Json) -> Json:
        return self.status_without_copy(job)

    def status_without_copy(self, job: Json) -> Json:
        return status_of(job)


class StatefulSet(_Serving):
    name = "statefulset"
    resource = Resource("apps", "v1", "StatefulSet", "statefulsets")


class LeaderWorkerSet(_Serving):
    name = "leaderworkerset.x-k8s.io/leaderworkerset"
    resource = Resource("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets")

    def edits_to_forward(self, job: Json, copy: Json) -> Json | None:
        """A new replica's Pods stay gated on the worker until its own mirror is admitted."""
        wanted, found = (count_of(each["spec"], "replicas") for each in (job, copy))
        return None if wanted == found else {"spec": {"replicas": wanted}}
