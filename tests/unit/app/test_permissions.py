"""Each permission comes with the adapter or the feature that uses it, and not without."""

import pytest

from dispatcher import (
    with_access_providers,
    with_adapters,
    with_custom_adapters,
    with_dependencies,
    with_descheduler,
    with_estimator,
    with_leader_election,
    with_mode,
    with_namespace_selector,
    with_orchestrated_preemption,
    with_placement,
    with_quota_automation,
    with_remote_pods,
)
from dispatcher.app import permissions
from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.permissions import (
    Permission,
    manager_permissions,
    rules_for,
    worker_permissions,
)
from dispatcher.fleet.manager import ManagerCluster
from tests.support.roles import allowed
from tests.support.workflows import Flow
from tests.unit.test_chart import PROVIDER


def granted(needed_on, *options, plural=None, optional_only=False):
    options = Options.of(options)
    adapters = list(build_registry(options))
    plurals = {adapter.resource: plural for adapter in adapters}
    needed = needed_on(adapters, options.configuration, plurals)
    return allowed(rules_for(each for each in needed if needed[each] or not optional_only))


def optional(needed_on, *options):
    return granted(needed_on, *options, optional_only=True)


def having(verb, grants):
    return {each.split()[1] for each in grants if each.startswith(f"{verb} ")}


def test_a_worker_must_allow_patches_only_of_kinds_that_cannot_do_without():
    assert "patch jobsets.jobset.x-k8s.io" in optional(worker_permissions)
    assert having("patch", granted(worker_permissions) - optional(worker_permissions)) == {
        "workloads.kueue.x-k8s.io",
        "jobs.batch",
        "rayclusters.ray.io",
        "rayjobs.ray.io",
        "rayservices.ray.io",
        "pods",
    }


@pytest.mark.parametrize("forward", [[], ["spec.size"]])
def test_a_declarative_kind_is_patched_if_it_forwards_edits(forward):
    custom = with_custom_adapters({"name": "Cactus.v1.a.example", "forward": forward})

    grants = granted(worker_permissions, with_adapters(), custom, plural="cacti")

    assert "create cacti.a.example" in grants
    assert ("patch cacti.a.example" in grants) == bool(forward)


@pytest.mark.parametrize("needed_on", [worker_permissions, manager_permissions])
def test_only_a_kind_that_nothing_queues_brings_the_rights_for_kueues_part(needed_on):
    right = {
        manager_permissions: "create workloads.kueue.x-k8s.io",
        worker_permissions: "patch workloads/status.kueue.x-k8s.io",
    }[needed_on]
    queued = with_adapters(Flow())

    assert right in granted(needed_on, queued) - optional(needed_on, queued)
    assert right not in granted(needed_on) - optional(needed_on)
    assert "create workloads.kueue.x-k8s.io" not in granted(manager_permissions)


def test_a_plural_is_never_guessed():
    with pytest.raises(permissions.UnknownPlural, match=r"Cactus\.v1\.a\.example"):
        granted(worker_permissions, with_custom_adapters({"name": "Cactus.v1.a.example"}))


@pytest.mark.parametrize("needed_on", [worker_permissions, manager_permissions])
def test_features_bring_their_own_rules(needed_on):
    def added_by(option):
        return having("list", granted(needed_on, option) - granted(needed_on))

    assert added_by(with_dependencies(secrets="OptIn")) == {"secrets"}
    [for_devices] = added_by(with_placement(dra=True))
    assert for_devices.endswith(".resource.k8s.io")
    assert "list configmaps" in granted(needed_on)
    assert "list configmaps" not in granted(needed_on, with_dependencies(config_maps="Never"))


def test_capacity_features_bring_their_own_rules():
    def added_by(option, needed_on=worker_permissions):
        return granted(needed_on, with_adapters(), option) - granted(needed_on, with_adapters())

    for_quota = added_by(with_quota_automation(), manager_permissions)

    assert added_by(with_estimator()) == {"list nodes", "watch nodes"}
    assert {"list pods", "list jobs.batch"} <= granted(
        worker_permissions, with_adapters(), with_descheduler()
    )
    assert having("patch", for_quota) == {
        "clusterqueues.kueue.x-k8s.io",
        "clusterqueues/status.kueue.x-k8s.io",
    }


@pytest.mark.parametrize("is_on", [True, False])
def test_a_role_from_before_orchestrated_preemption_lacks_nothing_that_is_required(is_on):
    option, right = with_orchestrated_preemption(is_on), "patch workloads/status.kueue.x-k8s.io"

    assert (right in granted(worker_permissions, option)) is is_on
    assert (right in optional(worker_permissions, option)) is is_on


def test_nominate_mode_writes_only_statuses_and_leaves_multikueue_what_it_needs():
    nominate = with_mode("Nominate")

    on_manager = granted(manager_permissions, nominate)
    on_worker = granted(worker_permissions, nominate)

    assert having("patch", on_manager) == {
        "workloads/status.kueue.x-k8s.io",
        "admissionchecks/status.kueue.x-k8s.io",
    }
    assert {"update workloads.kueue.x-k8s.io", "create jobs.batch"} <= on_worker
    assert "list configmaps" not in on_manager | on_worker


def test_only_remote_pods_open_a_workers_containers_and_no_worker_has_to_allow_it():
    added = granted(worker_permissions, with_remote_pods()) - granted(worker_permissions)

    assert having("get", added) == {"pods/log", "pods/exec", "pods/attach", "pods/portforward"}
    assert added <= optional(worker_permissions, with_remote_pods())


def test_a_lease_in_another_namespace_opens_no_secret_there():
    options = Options.of([with_leader_election(resource_namespace="locks")])

    needed = manager_permissions([], options.configuration)

    namespaces = {each.namespace for each in needed} - {""}
    assert {each: having("get", allowed(rules_for(needed, each))) for each in namespaces} == {
        "kueue-system": {"secrets"},
        "locks": {"leases.coordination.k8s.io"},
    }


def test_a_worker_lets_us_read_one_namespace_and_does_not_have_to():
    configuration = Options().configuration
    rules = permissions.worker_rules([], configuration)

    [rule] = [each for each in rules if "namespaces" in each["resources"]]

    assert (rule["verbs"], rule["resourceNames"]) == (["get"], ["kube-system"])
    assert "get namespaces" in optional(worker_permissions)


@pytest.mark.parametrize("needed_on", [worker_permissions, manager_permissions])
@pytest.mark.parametrize(("mode", "is_optional"), [("OptIn", True), ("Always", False)])
def test_config_maps_are_optional_until_the_operator_asks_for_them(needed_on, mode, is_optional):
    option = with_dependencies(config_maps=mode)

    assert ("list configmaps" in optional(needed_on, option)) == is_optional


def test_namespaces_must_be_readable_since_any_may_have_a_fence():
    assert "watch namespaces" in granted(manager_permissions) - optional(manager_permissions)


def test_an_optional_right_is_required_once_a_setting_depends_on_it():
    right, option = "watch clusterqueues.kueue.x-k8s.io", with_quota_automation()

    assert right in optional(manager_permissions)
    assert right in granted(manager_permissions, option) - optional(manager_permissions, option)


def test_permissions_are_spelled_with_each_verb_and_resource_once():
    lacking = [
        *(Permission(verb, "", kind) for kind in ("pods", "nodes") for verb in ("list", "get")),
        Permission("patch", "batch", "jobs/status", namespace="a"),
    ]

    assert permissions.spelled(lacking) == (
        "get, list pods and nodes; patch jobs.batch/status in namespace a"
    )


@pytest.mark.parametrize(
    "option",
    [
        with_mode("Mirror"),
        with_mode("Nominate"),
        with_quota_automation(),
        with_placement(dra=True),
        with_namespace_selector({"matchLabels": {"a": "b"}}),
        with_access_providers(PROVIDER),
    ],
)
def test_each_watch_on_the_manager_is_granted_and_those_that_a_start_awaits_are_required(option):
    options = Options.of([option])
    adapters = list(build_registry(options))
    manager = ManagerCluster(None, options.configuration, adapters)

    needed = manager_permissions(adapters, options.configuration)

    for informer in manager.informers:
        kind = informer.resource
        feature = needed[Permission("watch", kind.group, kind.plural, informer.scope.namespace)]
        assert bool(feature) == (informer not in [*manager.required, *manager.jobs.values()])
