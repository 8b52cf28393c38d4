"""Replays a trace through the dispatcher's own scheduler, in virtual time."""

from dispatcher.tools.simulate.replay.controller import replay
from dispatcher.tools.simulate.replay.jobs import ReplayResult, StartedJob, TraceJob, UnstartedJob

__all__ = ["ReplayResult", "StartedJob", "TraceJob", "UnstartedJob", "replay"]
