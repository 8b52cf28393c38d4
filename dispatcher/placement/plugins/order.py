"""The default order of the jobs of one priority."""

import math

from dispatcher.placement.framework.interface import Plugin
from dispatcher.placement.job import Job

_TURNS_FOR_TWICE_THE_SIZE = 30
_TURNS_FOR_TWICE_THE_TIME = 60
_NO_LIMIT_MINUTES = 7 * 24 * 60


class FairOrder(Plugin):
    """Namespaces take turns, and a smaller or shorter job moves up by a bounded number of them.

    That shortens the mean wait. Reservations, not the order, keep large jobs from starving.
    """

    def queue_sort(self, job: Job) -> int:
        minutes = _NO_LIMIT_MINUTES if job.time_limit is None else job.time_limit / 60
        size = _TURNS_FOR_TWICE_THE_SIZE * math.log2(max(_size_of(job), 1))
        time = _TURNS_FOR_TWICE_THE_TIME * math.log2(min(max(minutes, 1), _NO_LIMIT_MINUTES))
        return job.turn + round(size + time)


def _size_of(job: Job) -> float:
    """In devices, such as GPUs, or in CPUs if it has none."""
    requests = job.requests
    devices = (n for name, n in requests.items() if "/" in name)
    # Some vendors count a device's memory as a resource too, and that number is the larger.
    return min(filter(None, devices), default=requests.get("cpu", 0)) / 1000
