"""Kinds that make jobs from a template, and pass none of their own annotations on to them."""

from typing import NamedTuple

from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, keys

_TEMPLATE_FIELDS = {("apps/v1", "Deployment"): "template", ("batch/v1", "CronJob"): "jobTemplate"}


class Parent(NamedTuple):
    json: Json
    template_field: str

    @classmethod
    def of(cls, obj: Json) -> "Parent | None":
        field = _TEMPLATE_FIELDS.get((obj["apiVersion"], obj["kind"]))
        return cls(obj, field) if field else None

    @property
    def queue(self) -> str:
        return (labels_of(self.json) | labels_of(self._template)).get(api.QUEUE_NAME, "")

    def problem_since(self, old: Json | None) -> str | None:
        """Only a new one, so that an object that has one can still be scaled and deleted."""
        before = self._replace(json=old)._unrepeated() if old else set()
        for key, value in sorted(self._unrepeated() - before):
            mistake = keys.problem_of(keys.Place.JOB, {"annotations": {key: value}})
            return (
                f"annotation {key} has no effect on a {self.json['kind']} itself. Move it to "
                f"spec.{self.template_field}.metadata.annotations, or repeat it there"
            ) + (f". Correct it too: {mistake}" if mistake else "")
        return None

    @property
    def _template(self) -> Json:
        """A webhook sees an object before it is validated."""
        template = (self.json.get("spec") or {}).get(self.template_field) or {}
        return {"metadata": template.get("metadata") or {}}

    def _unrepeated(self) -> set[tuple[str, str]]:
        own = annotations_of(self.json).items() - annotations_of(self._template).items()
        return {(key, value) for key, value in own if keys.is_ours(key)}
