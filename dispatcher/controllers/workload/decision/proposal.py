"""Placement's answer for a Workload, as the decision sees it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Proposal:
    """What placement wants for this attempt, and its account of why."""

    clusters: tuple[str, ...]
    account: str
    preemptors: tuple[str, ...] = ()
    """Nominees that could preempt, best first. Empty while another may yet have room."""
    fits_nowhere: bool = False
    """No worker could ever take the job, as the fleet is set up now."""
