"""The chart's admission policies for virtual Nodes, in force for one test."""

from dispatcher.kube.client import Client
from dispatcher.kube.errors import ApiError
from dispatcher.kube.resources import NODES, ObjectKey
from dispatcher.sandbox.resources import new
from tests.support import chart
from tests.support.manifests import rule
from tests.support.waiting import eventually

_ACCOUNTS = "system:serviceaccount:default:dispatcher-"


async def install_policies(fleet):
    """They confine each account that `dispatching` and `run_command` use."""
    config = {"remotePods": {"enabled": True}, "controllerName": fleet.layout.controller_name}
    objects = chart.render(config=config, webhook=chart.NO_KEYS)
    policies = chart.all_of(objects, "ValidatingAdmissionPolicy")
    for policy in policies:
        for condition in policy["spec"].get("matchConditions", ()):
            if condition["name"] == "by-the-dispatcher":
                condition["expression"] = f"request.userInfo.username.startsWith('{_ACCOUNTS}')"
    bindings = chart.all_of(objects, "ValidatingAdmissionPolicyBinding")
    bindings.sort(key=lambda each: ObjectKey.of(each).name, reverse=True)  # the probed one is last
    await fleet.manager.apply(*policies, *bindings)
    account = ObjectKey("default", "dispatcher-probe")
    access = await fleet.manager.cluster.service_account(account, [rule(NODES, "create")])
    async with Client(access.rest_config) as client:
        await eventually(
            lambda: refusal_of(client.create(NODES, new(NODES, "real"), dry_run=True)),
            lambda refusal: "ValidatingAdmissionPolicy" in refusal,
        )


async def refusal_of(request):
    """What the server said, or "" if it did as asked."""
    try:
        await request
    except ApiError as error:
        return str(error)
    return ""
