"""Moves a job whose Pods its worker cannot create or schedule to another worker."""

from dispatcher.controllers.descheduler.controller import DeschedulerController
from dispatcher.controllers.descheduler.history import MoveHistory
from dispatcher.controllers.descheduler.refused import RefusalReport, RefusedPodsController
from dispatcher.controllers.descheduler.stuck import MoveOutcome, MoveReport

__all__ = [
    "DeschedulerController",
    "MoveHistory",
    "MoveOutcome",
    "MoveReport",
    "RefusalReport",
    "RefusedPodsController",
]
