"""Can a CRD store what keeps a job from running on the manager?"""

from collections.abc import Iterator

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import ManagedByAdapter, PodSetsAdapter
from dispatcher.jobs.holds import FieldValue, Hold, ManagedBy
from dispatcher.kube.crd import StructuralSchema
from dispatcher.kueue.api import MULTIKUEUE
from dispatcher.settings.field_paths import FieldPath, spell_path
from dispatcher.telemetry.findings import Finding, fault, warning


def hold_of(adapter: JobAdapter) -> Hold | None:
    """None if the adapter has a way of its own, as one that gates Pods does."""
    if isinstance(adapter, ManagedByAdapter):
        return ManagedBy(adapter.managed_by_path, adapter.native_manager)
    return adapter.held_by if isinstance(adapter, PodSetsAdapter) else None


def check(adapter: JobAdapter, schema: StructuralSchema) -> Iterator[Finding]:
    if not isinstance(hold := hold_of(adapter), ManagedBy | FieldValue):
        return
    name, value = spell_path(hold.path), hold.value if isinstance(hold, FieldValue) else MULTIKUEUE
    if not (field := schema.at(hold.path)):
        yield fault(
            f"the CRD has no {name}, so no job can be held on the manager, and each is rejected",
            _other_holds(adapter, schema),
        )
        return
    for each in field.invalid(value):
        yield fault(f"no job can be held by {name}: {each.cause}", _other_holds(adapter, schema))
    if field.default == value:
        yield fault(
            f"the default of {name} is the value that holds a job, so no copy would run",
            "Remove that default from the CRD",
        )
    elif isinstance(hold, ManagedBy) and field.default not in (None, "", hold.native_manager):
        key = "nativeManager" if adapter.is_declarative else "native_manager"
        yield warning(
            f"{name} has the default {field.default}, which the webhook will not replace",
            f"Make that the adapter's {key}",
        )


def why_no_job_is_held(adapter: JobAdapter, schema: StructuralSchema) -> str | None:
    """The cause and the remedy for a job's owner, if the server prunes the hold."""
    hold = hold_of(adapter)
    if not isinstance(hold, ManagedBy | FieldValue) or schema.at(hold.path):
        return None
    return (
        "its CRD lacks the field by which its adapter keeps a job from running on the manager, so "
        f"no change to the job will help. {_other_holds(adapter, schema)}"
    )


def declared_field(schema: StructuralSchema, name: str, kind: str) -> FieldPath | None:
    """A field of that name and type that the CRD lists in spec, or one level below."""
    spec = schema.properties.get("spec") or StructuralSchema()
    parents = {("spec",): spec} | {("spec", key): each for key, each in spec.properties.items()}
    for path, parent in parents.items():
        if (field := parent.properties.get(name)) and field.type == kind:
            return *path, name
    return None


def _other_holds(adapter: JobAdapter, schema: StructuralSchema) -> str:
    """It names only fields that the CRD has."""
    hold, is_yaml = hold_of(adapter), adapter.is_declarative
    managed_by = declared_field(schema, "managedBy", "string")
    if managed_by and hold and managed_by != getattr(hold, "path", None):
        return f"Have the adapter hold jobs by {spell_path(managed_by)}"
    absent = "heldBy: AbsentOperator" if is_yaml else "held_by = AbsentOperator()"
    if isinstance(adapter, PodSetsAdapter):
        return f"Keep its operator off the manager, and give the adapter {absent}"
    queueing = "an adapter with podSets" if is_yaml else "a PodSetsAdapter"
    return (
        "Upgrade its CRD and operator, or keep the operator off the manager and use "
        f"{queueing} and {absent}"
    )
