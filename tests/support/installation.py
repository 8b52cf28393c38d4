"""The objects by which tools know that the chart has installed a dispatcher."""

from dispatcher.app.installation import CHART_LABEL, SETTINGS_KEY
from dispatcher.kube.resources import CLUSTER_ROLE_BINDINGS, CONFIG_MAPS
from dispatcher.sandbox.resources import new


async def install_settings(fleet, text, name="dispatcher"):
    """The binding grants nothing, as its role does not exist."""
    namespace = fleet.secrets_namespace
    binding = new(
        CLUSTER_ROLE_BINDINGS,
        f"{fleet.name}-release-{name}",
        roleRef={"kind": "ClusterRole", "name": "absent"},
        subjects=[{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
    )
    objects = binding, new(CONFIG_MAPS, name, namespace, data={SETTINGS_KEY: text})
    for each in objects:
        each["metadata"]["labels"] = dict([CHART_LABEL.split("=")])
    await fleet.manager.apply(*objects)
