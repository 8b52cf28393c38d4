"""What Kueue adds to a job's Pods as it starts them, for the kinds that it does not start."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatcher.kube.meta import merged
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload


@dataclass(frozen=True, slots=True)
class PodSetInfo:
    """What the Pods of one pod set need, to run on the quota that a worker gave them."""

    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: list[Json] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)

    def added_to(self, template: Json) -> Json:
        """The pod template with all of it, and without a queue that would charge its Pods again."""
        own = (template.get("spec") or {}).get("tolerations") or []
        added = [each for each in self.tolerations if each not in own]
        spec = {"nodeSelector": self.node_selector, "tolerations": added and own + added}
        metadata = {
            "labels": {**self.labels, api.QUEUE_NAME: None},
            "annotations": self.annotations,
        }
        return merged(template, {"metadata": _nonempty(metadata), "spec": _nonempty(spec)})


class UnknownFlavor(LookupError):
    pass


def pod_set_infos(mirror: Workload, flavors: Mapping[ObjectKey, Json]) -> dict[str, PodSetInfo]:
    """By pod set, from an admitted mirror's flavors and admission checks."""
    checks = mirror.status.get("admissionChecks") or ()
    updates = [each for check in checks for each in check.get("podSetUpdates") or ()]
    infos = {}
    for assignment in mirror.pod_set_assignments:
        name = assignment["name"]
        labels = {api.POD_SET: name, api.MIRRORS_POD: "true"}
        infos[name] = info = PodSetInfo(labels=labels, annotations={api.WORKLOAD: mirror.key.name})
        for flavor_name in sorted({*(assignment.get("flavors") or {}).values()}):
            if not (flavor := flavors.get(ObjectKey("", flavor_name))):
                raise UnknownFlavor(flavor_name)
            spec = flavor.get("spec") or {}
            _add(info, spec | {"nodeSelector": spec.get("nodeLabels")})
        for update in updates:
            if update["name"] == name:
                _add(info, update)
    return infos


def _add(info: PodSetInfo, source: Json) -> None:
    info.node_selector.update(source.get("nodeSelector") or {})
    info.labels.update(source.get("labels") or {})
    info.annotations.update(source.get("annotations") or {})
    tolerations = source.get("tolerations") or ()
    info.tolerations.extend([each for each in tolerations if each not in info.tolerations])


def _nonempty(fields: Mapping[str, object]) -> Json:
    return {name: value for name, value in fields.items() if value}
