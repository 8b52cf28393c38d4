"""The scheduling gates of Pods and their templates."""

from dispatcher.kube.resources import Json


def has(pod: Json, gate: str) -> bool:
    return {"name": gate} in pod["spec"].get("schedulingGates", ())


def add(pod: Json, *gates: str) -> None:
    missing = [{"name": gate} for gate in gates if not has(pod, gate)]
    pod["spec"].setdefault("schedulingGates", []).extend(missing)


def without(pod: Json, *gates: str) -> Json:
    others = [each for each in pod["spec"]["schedulingGates"] if each["name"] not in gates]
    return {**pod, "spec": {**pod["spec"], "schedulingGates": others}}
