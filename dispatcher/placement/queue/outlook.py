"""How soon a worker's queue could have room for a job if it were reserved."""

from typing import NamedTuple

from dispatcher.placement.cache.running import Forecast, RunningJobs
from dispatcher.placement.job import Job
from dispatcher.placement.quota import Queue, Quota, Usage, nearest_usage

_SECONDS_TO_EMPTY = 12 * 3600
"""A guess, which only matters when one worker has time limits to go by and another has none."""


class Demand(NamedTuple):
    """What a job would take from one queue. It is empty if the quota is hidden."""

    usage: Usage
    scarcest: tuple[str, str] | None
    """The flavor and resource of which it takes the largest share."""
    missing: float
    """About the share of what runs there that must end first."""

    @classmethod
    def of(cls, job: Job, queue: Queue | None) -> "Demand":
        usage = nearest_usage(job, queue) if queue else {}
        if not (queue and usage):
            return cls({}, None, 1)
        quotas = {key: queue.quota(key) for key in usage}
        return cls(
            usage,
            max(usage, key=lambda key: usage[key] / (quotas[key].capacity or 1)),
            max(_missing(usage[key], quota) for key, quota in quotas.items()),
        )


def _missing(amount: int, quota: Quota) -> float:
    """Where all must end, the small addition makes less usage count as nearer."""
    in_use = quota.capacity - quota.available
    return max(amount - quota.available, 0) / (in_use + quota.capacity / 64 + 1)


class Outlook(NamedTuple):
    demand: Demand
    forecast: Forecast | None
    seconds: float
    """Until there is room: by the forecast, or else by a guess."""


def outlook_on(
    cluster: str, queue: Queue | None, demand: Demand, running: RunningJobs, unix_time: float
) -> Outlook:
    if (
        queue
        and demand.usage
        and (forecast := running.forecast(cluster, queue, demand.usage, unix_time))
    ):
        return Outlook(demand, forecast, forecast.fits_at - unix_time)
    return Outlook(demand, None, demand.missing * _SECONDS_TO_EMPTY)
