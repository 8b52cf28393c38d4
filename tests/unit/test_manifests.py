"""The shipped roles and webhook cover the built-in adapters."""

import pytest

from dispatcher.app.adapters import build_registry
from dispatcher.app.blueprint import Blueprint
from tests.support.roles import documents

ADAPTERS = {adapter.name: adapter for adapter in build_registry(Blueprint())}


def allowed(rules, field, resource, suffix=""):
    return {
        each
        for rule in rules
        if resource.group in rule["apiGroups"] and resource.plural + suffix in rule["resources"]
        if resource.version in rule.get("apiVersions", [resource.version])
        for each in rule[field]
    }


@pytest.mark.parametrize("name", ADAPTERS)
def test_it_has_its_rules(name):
    adapter = ADAPTERS[name]
    [manager, _], [worker] = documents("manager-role.yaml"), documents("worker-role.yaml")
    [registration] = documents("webhook.yaml")
    hooks = [rule for webhook in registration["webhooks"] for rule in webhook["rules"]]

    assert allowed(manager["rules"], "verbs", adapter.resource) == {"get", "list", "watch"}
    on_status = allowed(manager["rules"], "verbs", adapter.resource, "/status")
    assert on_status == ({"patch"} if adapter.reports_status else set())
    assert allowed(worker["rules"], "verbs", adapter.resource) > {"watch", "create", "delete"}
    assert "CREATE" in allowed(hooks, "operations", adapter.resource)
