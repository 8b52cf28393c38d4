"""What the workers' Kueue has said about whether it could ever admit one job.

A refusal is kept with the `Fit.obstacle` that we saw at the time. It lapses when that changes,
since the worker's queue has then been edited.
"""

from collections.abc import Collection, Mapping

from dispatcher.placement.scheduling.attempt import Attempt
from dispatcher.placement.scheduling.request import Mirror
from dispatcher.placement.snapshot import Snapshot


class Answers:
    def __init__(self, attempt: Attempt, snapshot: Snapshot) -> None:
        self.refusals: dict[str, str] = {}
        """The clusters that have refused the job for good, each with its obstacle."""
        self._attempt = attempt
        self._snapshot = snapshot

    def take_in(self, before: Mapping[str, Mirror], now: float) -> None:
        """Reads the nominees' mirrors that have changed since `before`."""
        job = self._attempt.job
        for name, nominee in self._attempt.nominees.items():
            mirror, worker = nominee.mirror, self._snapshot.workers.get(name)
            if not (mirror and worker) or mirror == before.get(name) or job.problem:
                continue
            if mirror.could_ever_fit is False:
                worker.note_answer(job, False, now)
                self.refusals[name] = self._obstacle_on(name)
            elif mirror.could_ever_fit:
                self.refusals.pop(name, None)
                if not nominee.promised:
                    worker.note_answer(job, True, now)

    def unconfirmed(self, too_small: Collection[str], now: float) -> set[str]:
        """Those of the clusters whose Kueue has yet to agree, about this job or its like."""
        job = self._attempt.job
        self.refusals = {
            c: seen for c, seen in self.refusals.items() if seen == self._obstacle_on(c)
        }
        for name in too_small:
            if name not in self.refusals and self._snapshot.workers[name].has_refused(job, now):
                self.refusals[name] = self._obstacle_on(name)
        return {name for name in too_small if name not in self.refusals}

    def obstacles(self) -> dict[str, str]:
        """`refusals`, and the clusters that the job is backing off from."""
        avoided = () if self._attempt.job.problem else self._attempt.request.backing_off
        return {name: self._obstacle_on(name) for name in avoided} | self.refusals

    def _obstacle_on(self, cluster: str) -> str:
        job = self._attempt.job
        return self._snapshot.cluster(job, cluster).fit(job).obstacle
