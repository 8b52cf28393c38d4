"""What dispatcher.yaml says about a RenderJob, in Python."""

from dispatcher import AbsentOperator, Json, Outcome, PodSetsAdapter, Resource


class RenderJob(PodSetsAdapter):
    name = "render.example/renderjob"
    resource = Resource("render.example", "v1", "RenderJob", "renderjobs")
    held_by = AbsentOperator()

    def pod_sets(self, job: Json) -> list[Json]:
        return [{"count": job["spec"]["renderers"], "template": job["spec"]["template"]}]

    def outcome(self, job: Json) -> Outcome | None:
        phase = job.get("status", {}).get("phase")
        return Outcome(phase == "Succeeded") if phase in ("Succeeded", "Failed") else None

    def status_without_copy(self, job: Json) -> Json:
        status: Json = job.get("status", {})
        return {} if status.get("phase") == "Running" else status
