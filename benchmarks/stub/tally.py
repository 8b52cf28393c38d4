"""What the stub has seen happen."""

import time
from collections import Counter


class Tally:
    """`reset` begins a measurement, after which the jobs that exist already are the *old* ones."""

    def __init__(self) -> None:
        self.jobs = 0
        """How many there are, which is also the serial number of the next."""
        self.faults: list[str] = []
        """What makes a measurement worthless. These outlast a reset."""
        self.log_bytes: Counter[str] = Counter()
        """How much has been written, by container."""
        self.ran_on: dict[int, str] = {}
        self.manager_writes: Counter[int] = Counter()
        """For each job, with the events about it. These outlast a reset."""
        self.refused: set[int] = set()
        """The jobs that have had a mirror refused. These outlast a reset."""
        self.reset()

    def reset(self) -> None:
        self.requests: Counter[tuple[str, str, str, int]] = Counter()
        """By cluster, verb, resource and the answer's code."""
        self.writes_for_old_jobs = 0
        self.started: set[int] = set()
        """The jobs that the manager shows as active."""
        self.finished: set[int] = set()
        self.last_dispatch = self.last_start = 0.0
        """On the monotonic clock, which all processes share."""
        self._old_jobs = self.jobs

    def new_serial(self) -> int:
        self.jobs += 1
        return self.jobs - 1

    def note_write(self, serial: int | None, *, on_manager: bool) -> None:
        if serial is not None:
            self.writes_for_old_jobs += serial < self._old_jobs
            if on_manager:
                self.manager_writes[serial] += 1

    def note_dispatch(self) -> None:
        self.last_dispatch = time.monotonic()

    def note_run(self, serial: int, worker: str) -> None:
        if earlier := self.ran_on.get(serial):
            self.faults.append(f"job {serial} was started twice, on {earlier} and on {worker}")
        self.ran_on[serial] = worker

    def note_start(self, serial: int) -> None:
        self.started.add(serial)
        self.last_start = time.monotonic()
