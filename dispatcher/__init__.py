"""Dispatch Kueue's jobs from a manager cluster to worker clusters.

This module is the public API. Everything below it may change.
"""

from dispatcher.app.dispatcher import Dispatcher
from dispatcher.app.options import (
    Option,
    with_access_providers,
    with_adapters,
    with_config,
    with_controller_name,
    with_custom_adapters,
    with_dependencies,
    with_enabled_adapters,
    with_gc_interval,
    with_health_probe_address,
    with_kubeconfig,
    with_kubeconfig_dir,
    with_leader_election,
    with_metrics_address,
    with_mode,
    with_namespace,
    with_namespace_selector,
    with_origin,
    with_placement,
    with_plugins,
    with_retain_finished,
    with_webhook,
    with_worker_lost_timeout,
)
from dispatcher.jobs.adapter import JobAdapter, Outcome
from dispatcher.jobs.conformance import check_adapter
from dispatcher.jobs.managed_by import ManagedByAdapter
from dispatcher.kube.resources import Json, Resource
from dispatcher.placement import (
    MAX_SCORE,
    Cluster,
    Code,
    CycleState,
    Job,
    Plugin,
    PluginError,
    PostFilterResult,
    PreFilterResult,
    Room,
    Status,
)
from dispatcher.settings.errors import ConfigurationError

__all__ = [
    "MAX_SCORE",
    "Cluster",
    "Code",
    "ConfigurationError",
    "CycleState",
    "Dispatcher",
    "Job",
    "JobAdapter",
    "Json",
    "ManagedByAdapter",
    "Option",
    "Outcome",
    "Plugin",
    "PluginError",
    "PostFilterResult",
    "PreFilterResult",
    "Resource",
    "Room",
    "Status",
    "check_adapter",
    "with_access_providers",
    "with_adapters",
    "with_config",
    "with_controller_name",
    "with_custom_adapters",
    "with_dependencies",
    "with_enabled_adapters",
    "with_gc_interval",
    "with_health_probe_address",
    "with_kubeconfig",
    "with_kubeconfig_dir",
    "with_leader_election",
    "with_metrics_address",
    "with_mode",
    "with_namespace",
    "with_namespace_selector",
    "with_origin",
    "with_placement",
    "with_plugins",
    "with_retain_finished",
    "with_webhook",
    "with_worker_lost_timeout",
]
