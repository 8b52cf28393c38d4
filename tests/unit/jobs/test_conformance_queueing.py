"""Each promise of a `PodSetsAdapter`, broken in turn."""

import re

import pytest

from dispatcher import (
    AbsentOperator,
    BadJob,
    FieldValue,
    ManagedBy,
    Outcome,
    PodSetsAdapter,
    Resource,
    check_adapter,
)
from dispatcher.kube.meta import cloned, merged, status_of
from dispatcher.kueue import api
from tests.support import bakes

PAUSED = FieldValue(("spec", "suspend"), True)
STATUSES = {name: {"phase": name} for name in ("running", "succeeded", "failed")}


def oven(name, loaves, cpu):
    container = {"name": "bake", "resources": {"requests": {"cpu": cpu}}}
    spec = {"containers": [container], "nodeSelector": {"floor": "1"}}
    return {"name": name, "loaves": loaves, "template": {"spec": spec}}


JOB = {
    "apiVersion": "oven.example/v1",
    "kind": "Bake",
    "metadata": {"name": "rye"},
    "spec": {"suspend": False, "ovens": [oven("hot", 2, "1"), oven("warm", 3, "500m")]},
}


class Bake(PodSetsAdapter):
    name = "oven.example/bake"
    resource = Resource("oven.example", "v1", "Bake", "bakes")
    suspend = PAUSED

    def pod_sets(self, job):
        ovens = job["spec"].get("ovens", [])
        return [{"name": o["name"], "count": o["loaves"], "template": o["template"]} for o in ovens]

    def outcome(self, job):
        phase = status_of(job).get("phase")
        return Outcome(phase == "succeeded") if phase in ("succeeded", "failed") else None

    def status_without_copy(self, job):
        return status_of(job) if self.outcome(job) else {}


SOUND = Bake()


def bake(**members):
    members = {k: staticmethod(v) if callable(v) else v for k, v in members.items()}
    return type("Flawed", (Bake,), members)()


def each_pod_set(change):
    return lambda job: [each | change(job, each) for each in SOUND.pod_sets(job)]


def placing(change):
    def with_pod_set_infos(copy, infos):
        placed = cloned(copy)
        for each in placed["spec"]["ovens"]:
            each["template"] = change(each["template"], infos[each["name"]], infos)
        return placed

    return with_pod_set_infos


def refusing(job):
    raise BadJob("it has no flour")


def with_fewer_loaves(job):
    copy = SOUND.copy_of(job)
    copy["spec"]["ovens"][0]["loaves"] -= 1
    return copy


def keeping_the_queue(template, info, _):
    return merged(info.added_to(template), {"metadata": template.get("metadata", {})})


def replacing_the_selector(template, info, _):
    return info.added_to(merged(template, {"spec": {"nodeSelector": None}}))


def without(field):
    return lambda template, info, _: merged(info.added_to(template), field)


def swapping(template, info, infos):
    return next(each for each in infos.values() if each is not info).added_to(template)


FLAWS = [
    ("holding: set `held_by`", {"held_by": "AbsentOperator"}),
    ("holding: why_not_held refuses", {"held_by": PAUSED, "held": lambda job: job}),
    (
        "holding: why_not_held accepts a job whose status an operator wrote",
        {"held_by": AbsentOperator(), "why_not_held": lambda job, names: None},
    ),
    ("copy: why_not_held accepts the copy", {"held_by": PAUSED, "copy_of": cloned}),
    ("pods: pod_specs finds no pod", {"pod_specs": lambda job: []}),
    ("suspension: set `suspend`", {"suspend": ("spec", "suspend")}),
    (
        "suspension: copy_of leaves the value of `suspend`",
        {"copy_of": lambda job: PAUSED.held(SOUND.copy_of(job))},
    ),
    ("suspension: is_suspended must be true", {"is_suspended": lambda copy: False}),
    ("suspension: is_suspended must be true", {"is_suspended": lambda copy: True}),
    (
        "suspension: outcome says that a suspended copy ended",
        {"outcome": lambda job: Outcome(False) if PAUSED.is_in(job) else SOUND.outcome(job)},
    ),
    ("size: pod_sets must return a list", {"pod_sets": lambda job: None}),
    ("size: the sample would not be queued: it has no flour", {"pod_sets": refusing}),
    (
        "size: the sample would not be queued: two of its pod sets are named a",
        {"pod_sets": each_pod_set(lambda *_: {"name": "a"})},
    ),
    ("size: pod_sets counts no Pod", {"pod_sets": each_pod_set(lambda *_: {"count": 0})}),
    (
        "size: pod_sets gives requests that cannot be read",
        {"pod_sets": lambda job: [{"template": oven("a", 1, "much")["template"]}]},
    ),
    (
        "size: pod_sets changes with the status `running`",
        {"pod_sets": each_pod_set(lambda job, _: {"count": 1 + len(status_of(job))})},
    ),
    ("size: the copy has other pod sets", {"copy_of": with_fewer_loaves}),
    (
        "flavors: with_pod_set_infos changes its argument",
        {"with_pod_set_infos": lambda copy, infos: copy.update(spec={}) or copy},
    ),
    (
        "flavors: with_pod_set_infos must only add, but it changes spec.ovens[0].template.spec.no",
        {"with_pod_set_infos": placing(replacing_the_selector)},
    ),
    (
        "flavors: with_pod_set_infos does not add the nodeSelector of pod set hot",
        {"with_pod_set_infos": lambda copy, infos: copy},
    ),
    (
        "flavors: with_pod_set_infos does not add the tolerations",
        {"with_pod_set_infos": placing(without({"spec": {"tolerations": None}}))},
    ),
    (
        "flavors: with_pod_set_infos does not add the labels",
        {"with_pod_set_infos": placing(without({"metadata": None}))},
    ),
    (
        "flavors: with_pod_set_infos gives pod set hot the nodeSelector of another",
        {"with_pod_set_infos": placing(swapping)},
    ),
    (
        f"charging: with_pod_set_infos leaves {api.QUEUE_NAME}",
        {"with_pod_set_infos": placing(keeping_the_queue)},
    ),
    ("readiness: pods_ready must be a bool", {"pods_ready": lambda job: None}),
    ("readiness: pods_ready is false for the status", {"pods_ready": lambda job: False}),
]


@pytest.mark.parametrize(("message", "members"), FLAWS, ids=[flaw[0] for flaw in FLAWS])
def test_a_flaw_is_named_with_its_check(message, members):
    with pytest.raises(AssertionError, match=re.escape(f"\n  {message}")):
        check_adapter(bake(**members), JOB, **STATUSES)


@pytest.mark.parametrize("suspend", [PAUSED, None])
@pytest.mark.parametrize(
    "held_by",
    [ManagedBy(), AbsentOperator(), PAUSED, FieldValue(("metadata", "labels", "shard"), "none")],
)
@pytest.mark.parametrize("spec", [JOB["spec"], {"recipe": "rye"}], ids=["templates", "no size"])
def test_a_sound_adapter_conforms_however_it_is_held(held_by, suspend, spec):
    check_adapter(bake(held_by=held_by, suspend=suspend), JOB | {"spec": spec}, **STATUSES)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"succeededWhen": {"condition": "Baked"}}, "outcome: succeededWhen must be true"),
        ({"activeWhen": {"condition": "Hot"}}, "eviction: activeWhen must be true"),
        ({"readyWhen": {"condition": "Hot"}}, "readiness: readyWhen is false"),
        ({"copyStatus": ["status.baked"]}, "status: copyStatus names no field"),
        ({"set": {"spec.suspend": "true"}}, "suspension: set puts the value of suspend"),
        ({"podFields": [{"labels": ["spec.labels"]}]}, "flavors: podFields needs a path"),
        ({"podSets": "[{'replicas': 2}]"}, "but one has the key 'replicas'"),
    ],
)
def test_the_author_of_an_entry_is_told_which_key_to_change(changes, words):
    job = bakes.job(ovens=[bakes.oven("hot", "1", loaves=1)])
    statuses = {"running": {"phase": "Running"}, "succeeded": {"phase": "Done"}}

    with pytest.raises(AssertionError, match=words) as raised:
        check_adapter(bakes.entry(**changes), job, **statuses)

    assert "_" not in str(raised.value)
