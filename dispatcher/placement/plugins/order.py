"""The default order of the jobs of one priority."""

import math

from dispatcher.placement.framework.interface import Plugin
from dispatcher.placement.job import Job

_TURNS_FOR_TWICE = 20  # the time limit, or the size
_NO_LIMIT_MINUTES = 7 * 24 * 60


class FairOrder(Plugin):
    """Namespaces take turns, and a job that may run for longer goes back a bounded number of them.

    Jobs without a time limit count as the longest, the smaller first. This shortens the mean wait.
    Reservations, not the order, keep large jobs from starving.
    """

    def queue_sort(self, job: Job) -> int:
        if job.time_limit is None:
            cost = _NO_LIMIT_MINUTES * max(_size_of(job), 1)
        else:
            cost = min(max(job.time_limit / 60, 1), _NO_LIMIT_MINUTES)
        return job.turn + round(_TURNS_FOR_TWICE * math.log2(cost))


def _size_of(job: Job) -> float:
    """In devices, such as GPUs, or in CPUs if it has none."""
    requests = job.requests
    devices = (n for name, n in requests.items() if "/" in name)
    # Some vendors count a device's memory as a resource too, and that number is the larger.
    return min(filter(None, devices), default=requests.get("cpu", 0)) / 1000
