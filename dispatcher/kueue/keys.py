"""Every annotation under our prefix: where it belongs, how it is read, and what is wrong with it.

Most of them restrict where a job runs. A misspelt or misplaced key would silently lift that
restriction, so it is an error.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from difflib import SequenceMatcher
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import names
from dispatcher.settings.errors import nearest_word

MAX_NAME_LENGTH = 253
MAX_LIST_LENGTH = 4096
MAX_IMAGES_LENGTH = 65536

_SIMILAR = 0.8
_YES = ("true", "t", "yes", "y", "on", "1")
_NO = ("false", "f", "no", "n", "off", "0")


class AnnotatedKind(StrEnum):
    JOB = "job"
    CLUSTER = "MultiKueueCluster"
    CONFIG = "MultiKueueConfig"
    CHECK = "AdmissionCheck"
    NAMESPACE = "Namespace"


class Annotation(NamedTuple):
    places: tuple[AnnotatedKind, ...]
    max_length: int = MAX_NAME_LENGTH
    choices: tuple[str, ...] = ()
    is_flag: bool = False
    is_time: bool = False
    affects_dispatch: bool = True
    """If not, a wrong value stops nothing, and whoever reads it reports it."""


ANNOTATIONS = {
    names.CLUSTERS: Annotation((AnnotatedKind.JOB,), MAX_LIST_LENGTH),
    names.CLUSTER_SELECTOR: Annotation(
        (AnnotatedKind.JOB, AnnotatedKind.CONFIG, AnnotatedKind.NAMESPACE), MAX_LIST_LENGTH
    ),
    names.PREFERRED_CLUSTERS: Annotation((AnnotatedKind.JOB,), MAX_LIST_LENGTH),
    names.PREFERRED_CLUSTER_SELECTOR: Annotation((AnnotatedKind.JOB,), MAX_LIST_LENGTH),
    names.TOLERATIONS: Annotation((AnnotatedKind.JOB,), MAX_LIST_LENGTH),
    names.GROUP: Annotation((AnnotatedKind.JOB,)),
    names.ON_WORKER_LOST: Annotation((AnnotatedKind.JOB,), choices=("Retry", "Wait")),
    names.PROPAGATE: Annotation((AnnotatedKind.JOB, AnnotatedKind.NAMESPACE), is_flag=True),
    names.DESCHEDULE: Annotation((AnnotatedKind.JOB,), is_flag=True),
    names.USE_EXISTING: Annotation((AnnotatedKind.JOB,), is_flag=True),
    names.ASSUME_PRESENT: Annotation((AnnotatedKind.JOB,), MAX_LIST_LENGTH),
    names.SIZE: Annotation((AnnotatedKind.JOB,), MAX_LIST_LENGTH),
    names.TAINTS: Annotation((AnnotatedKind.CLUSTER,), MAX_LIST_LENGTH),
    names.NAMESPACE_SELECTOR: Annotation((AnnotatedKind.CLUSTER,), MAX_LIST_LENGTH),
    names.CONTROLLER_NAME: Annotation((AnnotatedKind.CLUSTER,)),
    names.IMAGES: Annotation((AnnotatedKind.CLUSTER,), MAX_IMAGES_LENGTH),
    names.PRICES: Annotation((AnnotatedKind.CLUSTER,), MAX_LIST_LENGTH, affects_dispatch=False),
    names.WORKER_UID: Annotation((AnnotatedKind.CLUSTER,)),
    names.WORKER_IDENTITY: Annotation((AnnotatedKind.CLUSTER,), MAX_LIST_LENGTH),
    names.DEAD: Annotation((AnnotatedKind.CLUSTER,), is_flag=True),
    names.CORDON_REASON: Annotation((AnnotatedKind.CLUSTER,)),
    names.DRAIN_DEADLINE: Annotation((AnnotatedKind.CLUSTER,), is_time=True),
    names.DRAIN_FORCE: Annotation((AnnotatedKind.CLUSTER,), choices=("true", "false")),
    names.PROFILE: Annotation((AnnotatedKind.CHECK,)),
}

# A job has these if it was made from a copy. Alone, `cluster` is a misspelling of `clusters`.
_ON_COPIES = {
    names.WORKLOAD_UID,
    names.JOB_UID,
    names.ATTEMPT,
    names.CLUSTER,
    names.MANAGER_UID,
    names.FIELD_DIGESTS,
}
# A manager may be another's worker, and have Namespaces that were sent to it.
_ON_SENT = {names.SENT_BY, names.SENT_LABELS, names.SOURCE_VERSION, names.MANAGER_UID}
_OF_PLACEMENT = (
    names.CLUSTERS,
    names.CLUSTER_SELECTOR,
    names.PREFERRED_CLUSTERS,
    names.PREFERRED_CLUSTER_SELECTOR,
    names.TOLERATIONS,
    names.GROUP,
)
_SANDBOX = f"sandbox.{names.PREFIX}"
_WITHOUT_TEMPLATES = ("containers", "initContainers", "volumes", "affinity")


@lru_cache(maxsize=1024)  # most jobs have the same keys
def is_ours(key: str) -> bool:
    """The API server accepts an annotation's prefix in any case."""
    domain, slash, _ = key.lower().partition("/")
    return bool(slash) and f".{domain}".endswith(f".{names.PREFIX}") and domain != _SANDBOX


def problem_of_members(members: Sequence[Json]) -> str | None:
    """What is wrong with our keys on one job, or on the Pods of a group."""
    return next(filter(None, map(problem_of_job, members)), None) or disagreement_among(members)


def disagreement_among(pods: Sequence[Json]) -> str | None:
    """A group goes to one worker, so its Pods must ask for the same placement."""
    for pod in pods[1:]:
        first, other = annotations_of(pods[0]), annotations_of(pod)
        if key := next((key for key in _OF_PLACEMENT if first.get(key) != other.get(key)), None):
            pair = " and ".join(ObjectKey.of(each).name for each in (pods[0], pod))
            return (
                f"Pods {pair} differ in annotation {key}; "
                "give every Pod of the group the same value"
            )
    return None


def problem_of_job(job: Json) -> str | None:
    """What is wrong with our keys on a job, or on a template at any depth of its spec."""
    metadata = job["metadata"]
    if problem := problem_of(AnnotatedKind.JOB, metadata):
        return problem
    annotations = metadata.get("annotations") or {}
    for found in _nested_metadata(job.get("spec")):
        for key in _unread_keys(found, annotations):
            advice = _advice(key, AnnotatedKind.JOB) or "make it an annotation of the job itself"
            return f"{key} has no effect on a template in the job; {advice}"
    return None


def problem_of(place: AnnotatedKind, metadata: Json) -> str | None:
    """The first thing that is wrong with our keys among those labels and annotations."""
    annotations = metadata.get("annotations") or {}
    for key in filter(is_ours, annotations):
        if _is_mark_of_copy(key, annotations):
            continue
        if advice := _advice(key, place):
            return f"unknown annotation {key}; {advice}"
        if problem := _problem_with_value(key, annotations[key]):
            return f"annotation {key} {problem}"
    for key in _unread_keys(metadata.get("labels") or {}, annotations):
        if key != names.VIRTUAL_NODE:  # a bound Pod may have it from its Binding
            return f"label {key} has no effect; {_advice(key, place) or 'make it an annotation'}"
    return None


def problem_of_namespace(metadata: Json) -> str | None:
    """Only what may have been meant as a fence. People label namespaces for selectors."""
    annotations, labels = metadata.get("annotations") or {}, metadata.get("labels") or {}
    was_sent = not _ON_SENT.isdisjoint((*annotations, *labels))
    marks = {*_ON_SENT, names.CLUSTER} if was_sent else ()
    own = {key: value for key, value in annotations.items() if key not in marks}
    if problem := problem_of(AnnotatedKind.NAMESPACE, {"annotations": own}):
        return problem
    if names.CLUSTER_SELECTOR in annotations:
        return None
    if key := next(filter(_resembles_fence, own), None):
        return f"unknown annotation {key}; did you mean {names.CLUSTER_SELECTOR}?"
    if key := next(filter(_resembles_fence, labels), None):
        return f"label {key} has no effect; use the annotation {names.CLUSTER_SELECTOR}"
    return None


@lru_cache(maxsize=1024)
def _resembles_fence(key: str) -> bool:
    """Whether both its prefix and its name are within a few letters of the fence's."""
    typed, meant = key.lower().rpartition("/"), names.CLUSTER_SELECTOR.rpartition("/")
    return all(
        SequenceMatcher(None, *pair).ratio() >= _SIMILAR for pair in zip(typed, meant, strict=True)
    )


def _unread_keys(found: Mapping[str, object], annotations: Mapping[str, str]) -> Iterator[str]:
    """One that repeats an annotation is harmless, and charts often put a key everywhere."""
    for key, value in found.items():
        is_repeated = key in annotations and annotations[key] == value
        if is_ours(key) and not (is_repeated or _is_mark_of_copy(key, found)):
            yield key


def _is_mark_of_copy(key: str, neighbours: Mapping[str, object]) -> bool:
    return key in _ON_COPIES and (key != names.CLUSTER or names.WORKLOAD_UID in neighbours)


def _problem_with_value(key: str, value: str) -> str | None:
    rule = ANNOTATIONS[key]
    if not rule.affects_dispatch:
        return None
    if len(value) > rule.max_length:
        return f"has {len(value)} characters, and may have at most {rule.max_length}"
    if rule.choices and value not in rule.choices:
        return f"must be {' or '.join(rule.choices)}, not {value[:64]!r}"
    if rule.is_time and not _is_time(value):
        return f"must be a time with its zone, such as 2030-01-31T18:00:00Z, not {value[:64]!r}"
    return None


def _is_time(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False


@lru_cache(maxsize=256)  # a held job is looked at again and again
def _advice(key: str, place: AnnotatedKind) -> str | None:
    """None if it is an annotation of that place."""
    valid = [each for each, rule in ANNOTATIONS.items() if place in rule.places]
    if key in valid:
        return None
    if key == names.CORDONED:
        return "remove it, and use `dispatcher cordon`"
    if rule := ANNOTATIONS.get(key):
        return f"it belongs in the annotations of the {' or '.join(rule.places)}"
    # Compare without the prefix, which would make all keys look alike.
    name = key.partition("/")[2]
    nearest = nearest_word(name, (each.partition("/")[2] for each in valid))
    if nearest:
        return f"did you mean {names.PREFIX}/{nearest}?"
    return f"use one of {', '.join(each.partition('/')[2] for each in valid)}"


def _nested_metadata(spec: object) -> Iterator[Json]:
    """Every mapping of labels or annotations. It does not recurse, as a spec may be very deep."""
    left = [spec]
    while left:
        value = left.pop()
        if isinstance(value, list):
            left += value
        elif isinstance(value, dict):
            for field, inner in value.items():
                if field in ("labels", "annotations") and isinstance(inner, dict):
                    yield inner
                elif field not in _WITHOUT_TEMPLATES:
                    left.append(inner)


def is_yes(annotations: Mapping[str, str], key: str, *, default: bool = False) -> bool:
    """`default` is for an absent key. An unreadable value means no, which is always safe."""
    return annotations[key].strip().lower() in _YES if key in annotations else default


def why_unreadable(annotations: Mapping[str, str], key: str) -> str | None:
    if key not in annotations or annotations[key].strip().lower() in (*_YES, *_NO):
        return None
    return f'{key} must be "true" or "false", so {annotations[key][:64]!r} counts as "false"'
