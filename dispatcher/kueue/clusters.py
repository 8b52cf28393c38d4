"""What a MultiKueueCluster's status says about its worker."""

from dispatcher.kube.meta import condition_of, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import names


def reported_state(cluster: Json) -> Json:
    """Its condition Active, if any, with the cause of an outage as the reason and the message.

    Active itself has only MultiKueue's reasons and text, which tell less.
    """
    active = condition_of(cluster, "Active") or {}
    outage = true_condition(cluster, names.OUTAGE) if active.get("status") == "False" else None
    return (
        {**active, "reason": outage["reason"], "message": outage["message"]} if outage else active
    )
