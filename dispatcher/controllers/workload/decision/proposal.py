"""Placement's answer for a Workload, as the decision sees it."""

from dataclasses import dataclass

from dispatcher.placement import Prospect


@dataclass(frozen=True, slots=True)
class Proposal:
    """What placement wants for this attempt, and its account of why."""

    clusters: tuple[str, ...]
    account: str
    preemptors: tuple[str, ...] = ()
    """Nominees that could preempt, best first. Empty while another may yet have room."""
    prospect: Prospect = Prospect.SOMEWHERE
