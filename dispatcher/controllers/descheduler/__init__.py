"""Moves a job whose Pods its worker cannot schedule to a worker that has room."""

from dispatcher.controllers.descheduler.controller import DeschedulerController
from dispatcher.controllers.descheduler.history import MoveHistory
from dispatcher.controllers.descheduler.stuck import MoveOutcome, MoveReport

__all__ = ["DeschedulerController", "MoveHistory", "MoveOutcome", "MoveReport"]
