"""Keeps a rejection from telling a job's owner to set a field that the job's CRD would prune.

The schema is read only when a job is rejected for not being held, so a CRD may change at any time.
"""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio

from dispatcher.controllers.workload.decision.plan import Action, SetCheck, Steps
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.crd_checks.hold import why_no_job_is_held
from dispatcher.kube.client import Client
from dispatcher.kube.crd import CrdVersion
from dispatcher.kube.errors import KubeError
from dispatcher.kube.resources import Resource
from dispatcher.kueue import messages

_FRESH_SECONDS = 10  # so that a flood of such jobs shares a read
_READ_SECONDS = 5


@dataclass(slots=True)
class _Verdict:
    cause: str | None = None
    read_at: float = -math.inf
    reading: anyio.Lock = field(default_factory=anyio.Lock)


class PrunedHolds:
    def __init__(self, manager: Client) -> None:
        self._manager = manager
        self._verdicts: defaultdict[Resource, _Verdict] = defaultdict(_Verdict)

    async def explained(self, observed: ObservedState, steps: Steps) -> Steps:
        """The steps, with the true cause in a rejection that the job's owner cannot fix."""
        return tuple([await self._explained(observed, each) for each in steps])

    async def _explained(self, observed: ObservedState, action: Action) -> Action:
        if not (isinstance(action, SetCheck) and action.is_unheld and observed.job):
            return action
        adapter = observed.job.adapter
        cause = await self._cause_for(adapter) if adapter.resource.may_be_custom else None
        return replace(action, message=messages.not_managed(cause)) if cause else action

    async def _cause_for(self, adapter: JobAdapter) -> str | None:
        verdict = self._verdicts[adapter.resource]
        async with verdict.reading:
            if anyio.current_time() - verdict.read_at > _FRESH_SECONDS:
                with suppress(KubeError), anyio.move_on_after(_READ_SECONDS):
                    crd = await self._manager.discovery.crd_version(adapter.resource)
                    if isinstance(crd, CrdVersion):
                        verdict.cause = why_no_job_is_held(adapter, crd.schema)
                verdict.read_at = anyio.current_time()
        return verdict.cause
