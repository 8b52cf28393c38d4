"""Does Kueue's part on the manager, for the kinds that neither Kueue nor an operator queues.

It makes a job's Workload, keeps that in step with the job, and frees its quota after an eviction.
The Workload controller then dispatches the job as it does any other.
"""

from dispatcher.controllers.queueing.controller import QueueingController

__all__ = ["QueueingController"]
