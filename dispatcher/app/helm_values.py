"""`dispatcher adapters -o helm-values`: what the chart needs to know of each adapter."""

from collections.abc import Iterable

from dispatcher.app.permissions import KindInfo, Plurals
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.declarative import DeclarativeAdapter
from dispatcher.kube.resources import Json


def helm_values(adapters: Iterable[JobAdapter], plurals: Plurals | None = None) -> Json:
    return {"kinds": [_entry(adapter, KindInfo.of(adapter, plurals)) for adapter in adapters]}


def _entry(adapter: JobAdapter, kind: KindInfo) -> Json:
    entry = {
        "adapter": adapter.name,
        "group": kind.resource.group,
        "version": kind.resource.version,
        "resource": kind.resource.plural,
        "reportsStatus": kind.reports_status,
        "operations": kind.webhook_operations,
    }
    if kind.shows_readiness:
        entry["showsReadiness"] = True
    if kind.autoscales:
        entry["autoscales"] = True
    return entry | {"declarative": True} if isinstance(adapter, DeclarativeAdapter) else entry
