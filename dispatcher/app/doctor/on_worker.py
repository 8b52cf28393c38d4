"""What a worker shows to the dispatcher's own credentials."""

import asyncio
from contextlib import suppress

from dispatcher.app.doctor.facts import KUEUE_ON_WORKERS, Facts, Unread, WorkerFacts, known
from dispatcher.app.doctor.questions import Questioner, all_of, permissions_in
from dispatcher.app.permissions import worker_rules
from dispatcher.fleet.access import Access, Source, Unusable
from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.resources import CLUSTER_PROFILES, NAMESPACES, SECRETS, Json, Key
from dispatcher.kueue import api


class WorkerExamination:
    def __init__(self, manager: Questioner, facts: Facts, cluster: Json) -> None:
        self._manager = manager
        self._facts = facts
        self._name = Key.of(cluster).name
        self._source = Source.of(cluster)

    async def run(self) -> WorkerFacts:
        timeout = self._manager.timeout
        try:
            async with Client(await self._endpoint(), timeout=timeout + 1) as client:
                return await self._ask(Questioner(client, timeout, "its kubeconfig"))
        except (KubeError, Unusable, Unread) as failure:
            return WorkerFacts.after(failure)

    async def _endpoint(self) -> Endpoint:
        source, patient, cache = self._source, self._facts.patient, Cache()
        # Settings that came from a cluster must not run a command here, nor choose a file to read.
        if source.kind != "Secret" and not patient.is_trusted:
            raise Unread(
                f"its credentials are from a {source.kind}, which is used only with --config",
                "Run this with --config, where the dispatcher's files and commands are",
            )
        access = Access(patient.configuration, cache, cache)
        if source.kind == "Path":
            try:
                return access.endpoint(source)
            except Unusable as error:
                if error.reason != "BadKubeConfig":
                    raise
                raise Unread(f"on this machine, {error}", "Run this where that file is") from None
        kind = SECRETS if source.kind == "Secret" else CLUSTER_PROFILES
        key = Key(patient.configuration.namespace, source.location)
        finding = self._manager.client.find(kind, key)
        if found := known(await self._manager.attempt(f"get {kind.kind} {key}", finding)):
            cache.record(found)
        return access.endpoint(source)

    async def _ask(self, ask: Questioner) -> WorkerFacts:
        facts = self._facts
        served = await ask.served([*KUEUE_ON_WORKERS, *(each.resource for each in facts.adapters)])
        adapters = [each for each in facts.adapters if each.resource in served]
        rules = worker_rules(adapters, facts.patient.configuration, facts.manager.plurals)
        denied, listing = await asyncio.gather(
            ask.denied(permissions_in(rules)), ask.listing(api.LOCAL_QUEUES)
        )
        if isinstance(listing, Unread):
            return WorkerFacts(served, denied, listing)
        queues = {Key.of(each): each for each in listing}
        doubtful = sorted(self._namespaces_needed() - {key.namespace for key in queues})
        answers = await all_of(
            ask.attempt("look for a namespace", _lacks(ask.client, each)) for each in doubtful
        )
        absent = [each for each, answer in zip(doubtful, answers, strict=True) if answer is True]
        return WorkerFacts(served, denied, queues, absent)

    def _namespaces_needed(self) -> set[str]:
        with suppress(Unread):
            by_worker = known(known(self._facts.manager.queues).by_worker)
            return {queue.namespace for queue in by_worker.get(self._name, ())}
        return set()


async def _lacks(worker: Client, namespace: str) -> bool:
    """The dispatcher's role cannot read namespaces, but a dry run tells whether one is there."""
    with suppress(Forbidden):
        return await worker.find(NAMESPACES, Key("", namespace)) is None
    kind, metadata = api.WORKLOADS, {"namespace": namespace, "name": "dispatcher-doctor"}
    blank = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}
    try:
        await worker.create(kind, blank, dry_run=True)
    except NotFound:
        return True
    return False
