"""Each permission comes with the adapter or the feature that uses it, and not without."""

import pytest

from dispatcher import (
    with_adapters,
    with_custom_adapters,
    with_dependencies,
    with_descheduler,
    with_estimator,
    with_leader_election,
    with_mode,
    with_orchestrated_preemption,
    with_placement,
    with_quota_automation,
)
from dispatcher.app import permissions
from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from tests.support.roles import allowed


def granted(rules_of, *options, plural=None):
    options = Options.of(options)
    adapters = list(build_registry(options))
    plurals = {adapter.resource: plural for adapter in adapters}
    return allowed(rules_of(adapters, options.configuration, plurals))


def having(verb, grants):
    return {each.split()[1] for each in grants if each.startswith(f"{verb} ")}


def test_a_worker_must_allow_patches_only_of_kinds_that_cannot_do_without():
    options = Options()
    rights = permissions.optional_worker_rights(options.configuration, build_registry(options))

    optional = allowed(each.rule for each in rights)

    assert "patch jobsets.jobset.x-k8s.io" in optional
    assert having("patch", granted(permissions.worker_rules) - optional) == {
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

    grants = granted(permissions.worker_rules, with_adapters(), custom, plural="cacti")

    assert "create cacti.a.example" in grants
    assert ("patch cacti.a.example" in grants) == bool(forward)


def test_a_plural_is_never_guessed():
    with pytest.raises(permissions.UnknownPlural, match=r"Cactus\.v1\.a\.example"):
        granted(permissions.worker_rules, with_custom_adapters({"name": "Cactus.v1.a.example"}))


@pytest.mark.parametrize("rules_of", [permissions.worker_rules, permissions.manager_cluster_rules])
def test_features_bring_their_own_rules(rules_of):
    def added_by(option):
        return having("list", granted(rules_of, option) - granted(rules_of))

    assert added_by(with_dependencies(secrets="OptIn")) == {"secrets"}
    [for_devices] = added_by(with_placement(dra=True))
    assert for_devices.endswith(".resource.k8s.io")
    assert "list configmaps" in granted(rules_of)
    assert "list configmaps" not in granted(rules_of, with_dependencies(config_maps="Never"))


def test_capacity_features_bring_their_own_rules():
    def added_by(option, rules_of=permissions.worker_rules):
        return granted(rules_of, with_adapters(), option) - granted(rules_of, with_adapters())

    for_descheduler = added_by(with_descheduler())
    for_quota = added_by(with_quota_automation(), permissions.manager_cluster_rules)

    assert added_by(with_estimator()) == {"list nodes", "watch nodes", "list pods", "watch pods"}
    assert {"list pods", "list jobs.batch"} <= for_descheduler
    assert {each.split()[0] for each in for_descheduler} == {"list"}
    assert having("patch", for_quota) == {
        "clusterqueues.kueue.x-k8s.io",
        "clusterqueues/status.kueue.x-k8s.io",
    }


@pytest.mark.parametrize("is_on", [True, False])
def test_a_role_from_before_orchestrated_preemption_lacks_nothing_that_is_required(is_on):
    configuration = Options.of([with_orchestrated_preemption(is_on)]).configuration
    right = "patch workloads/status.kueue.x-k8s.io"

    optional = allowed(each.rule for each in permissions.optional_worker_rights(configuration))

    assert (right in allowed(permissions.worker_rules([], configuration))) is is_on
    assert (right in optional) is is_on


def test_nominate_mode_writes_only_workloads_and_leaves_multikueue_what_it_needs():
    nominate = with_mode("Nominate")

    on_manager = granted(permissions.manager_cluster_rules, nominate)
    on_worker = granted(permissions.worker_rules, nominate)

    assert having("patch", on_manager) == {"workloads/status.kueue.x-k8s.io"}
    assert {"update workloads.kueue.x-k8s.io", "create jobs.batch"} <= on_worker
    assert "list configmaps" not in on_manager | on_worker


def test_a_lease_in_another_namespace_opens_no_secret_there():
    options = Options.of([with_leader_election(resource_namespace="locks")])

    rules = permissions.manager_namespace_rules(options.configuration)

    assert {namespace: having("get", allowed(each)) for namespace, each in rules.items()} == {
        "kueue-system": {"secrets"},
        "locks": {"leases.coordination.k8s.io"},
    }


def test_a_worker_lets_us_read_one_namespace_and_does_not_have_to():
    configuration = Options().configuration
    rules = permissions.worker_rules([], configuration)

    [rule] = [each for each in rules if "namespaces" in each["resources"]]

    assert (rule["verbs"], rule["resourceNames"]) == (["get"], ["kube-system"])
    assert rule in [each.rule for each in permissions.optional_worker_rights(configuration)]


@pytest.mark.parametrize(
    "rights_of", [permissions.optional_worker_rights, permissions.optional_manager_rights]
)
@pytest.mark.parametrize(("mode", "is_optional"), [("OptIn", True), ("Always", False)])
def test_config_maps_are_optional_until_the_operator_asks_for_them(rights_of, mode, is_optional):
    configuration = Options.of([with_dependencies(config_maps=mode)]).configuration

    optional = allowed(each.rule for each in rights_of(configuration))

    assert ("list configmaps" in optional) == is_optional


@pytest.mark.parametrize("options", [[], [with_quota_automation()], [with_mode("Nominate")]])
def test_no_right_on_the_manager_is_both_optional_and_required(options):
    configuration = Options.of(options).configuration
    rules = permissions.manager_cluster_rules([], configuration)
    optional = [each.rule for each in permissions.optional_manager_rights(configuration)]

    required = allowed(each for each in rules if each not in optional)

    assert "watch resourceflavors.kueue.x-k8s.io" in allowed(optional)
    assert allowed(rules) - required == allowed(optional)
