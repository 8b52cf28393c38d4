"""What the dispatcher needs to know about a RenderJob."""

from dispatcher import Json, ManagedByAdapter, Outcome, Resource


class RenderJob(ManagedByAdapter):
    name = "render.example/renderjob"
    resource = Resource("render.example", "v1", "RenderJob", "renderjobs")
    native_manager = "render.example/operator"

    def status_without_copy(self, job: Json) -> Json:
        status: Json = job.get("status", {})
        return status | {"phase": "Suspended"} if status.get("phase") == "Running" else status

    def outcome(self, job: Json) -> Outcome | None:
        phase = job.get("status", {}).get("phase")
        return Outcome(phase == "Succeeded") if phase in ("Succeeded", "Failed") else None
