"""Moves a job whose Pods its worker cannot schedule to a worker that has room."""

from dispatcher.controllers.descheduler.controller import Descheduler
from dispatcher.controllers.descheduler.memory import Memory
from dispatcher.controllers.descheduler.report import Report, Verdict

__all__ = ["Descheduler", "Memory", "Report", "Verdict"]
