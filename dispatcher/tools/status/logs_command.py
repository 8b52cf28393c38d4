"""The command that shows a job's logs: kubectl's if `remotePods` shows its Pods, or else ours."""

import shlex
from contextlib import suppress
from dataclasses import replace

import anyio

from dispatcher.fleet.lookup import answers_for
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import KubeError
from dispatcher.kube.resources import JOBS, PODS, Json, ObjectKey
from dispatcher.kueue.node_names import node_name
from dispatcher.kueue.pods_record import TroubleCode
from dispatcher.kueue.records import BadClaim, Claim, pods_of
from dispatcher.kueue.workload import Workload
from dispatcher.tools.status.jobs import JobDetails
from dispatcher.tools.status.pods import culprit_in

_KEPT_SECONDS = 5
_PATIENCE_SECONDS = 3  # less than the page's, since our own command will do


class LogsCommands:
    """Lists only the Pods on the virtual Node of a job's worker. Without `remotePods`, none are.

    A list is kept briefly: the page asks each second, and a job may have many Workloads.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._listed: dict[Scope, tuple[float, list[Json]]] = {}

    async def with_kubectl(self, details: JobDetails, workload: Workload) -> JobDetails:
        """The details, with kubectl's command in place of ours if that works."""
        if details.logs and (pods := await self._pods_answering_for(workload)):
            return replace(details, logs=_kubectl_logs(workload, pods))
        return details

    async def _pods_answering_for(self, workload: Workload) -> list[str]:
        try:
            claim = Claim.on(workload)
        except BadClaim:
            return []
        if not claim:
            return []
        node = node_name(claim.origin, claim.cluster)
        pods = await self._list(Scope(workload.key.namespace, fields=f"spec.nodeName={node}"))
        owners = workload.owners
        return sorted(ObjectKey.of(p).name for p in pods if any(answers_for(p, o) for o in owners))

    async def _list(self, scope: Scope) -> list[Json]:
        now = anyio.current_time()
        self._listed = {key: each for key, each in self._listed.items() if now < each[0]}
        if kept := self._listed.get(scope):
            return kept[1]
        pods: list[Json] = []
        with suppress(KubeError), anyio.move_on_after(_PATIENCE_SECONDS):
            pods = (await self._client.list(PODS, scope)).items
        self._listed[scope] = anyio.current_time() + _KEPT_SECONDS, pods
        return pods


def _kubectl_logs(workload: Workload, pods: list[str]) -> str:
    """Those of the container that failed, if one has. kubectl finds the Pods of a Job only."""
    record, owner = pods_of(workload), workload.owner
    culprit = culprit_in(record) if record else None
    if culprit and culprit.pod in pods:
        previous = " --previous" if culprit.code is TroubleCode.CRASH_LOOP else ""
        subject = f"{culprit.pod} -c {shlex.quote(culprit.container)}{previous}"
    elif owner and (owner.api_version, owner.kind) == (JOBS.api_version, JOBS.kind):
        subject = f"job/{owner.name}"
    else:
        subject = pods[0]
    return f"kubectl logs {subject} -n {workload.key.namespace}"
