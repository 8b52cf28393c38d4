"""Gathers the facts: the manager's, and then those of all its workers at once."""

from datetime import UTC, datetime

import anyio

from dispatcher.app.doctor.facts import Fact, Facts, Patient, Unread, WorkerFacts
from dispatcher.app.doctor.on_estimators import examine_estimators
from dispatcher.app.doctor.on_manager import examine_manager
from dispatcher.app.doctor.on_worker import WorkerExamination
from dispatcher.app.doctor.questions import Questioner
from dispatcher.kube.client import Client

# Or with hundreds of workers, our own CPU would use up their deadlines.
_WORKERS_AT_ONCE = 32


async def examine(client: Client, patient: Patient, *, timeout: float) -> Facts:
    """Raises a `KubeError` only if the manager does not answer, or refuses the user outright."""
    now, questioner = datetime.now(UTC), Questioner(client, timeout)
    manager = await examine_manager(questioner, patient)
    workers: dict[str, WorkerFacts] = {}
    estimators: dict[str, Fact[str]] = {}
    facts = Facts(now, patient, manager, workers, estimators)
    routing, turns = manager.routing, anyio.Semaphore(_WORKERS_AT_ONCE)
    if isinstance(routing, Unread):
        return facts
    in_use = {name for route in routing.routes.values() for name in route.clusters}

    async def visit(name: str) -> None:
        async with turns:
            workers[name] = await WorkerExamination(questioner, facts, routing.clusters[name]).run()

    async with anyio.create_task_group() as tasks:
        for name in (present := in_use & routing.clusters.keys()):
            tasks.start_soon(visit, name)
        if patient.configuration.estimator.enabled:
            estimators |= await examine_estimators(questioner, patient, present)
    return facts
