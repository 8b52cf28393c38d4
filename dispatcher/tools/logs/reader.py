"""Copies the logs of a job's Pods to the output, through the manager where that shows them."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import anyio

from dispatcher.fleet.lookup import FoundJob
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import ApiError, KubeError
from dispatcher.kube.kubeconfig import find_contexts, find_rest_config
from dispatcher.kube.meta import annotations_of, condition_of
from dispatcher.kube.pods import DEFAULT_CONTAINER
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.text import listed
from dispatcher.tools.logs.follow import ContainerLog, followed
from dispatcher.tools.logs.locate import JobLocation, copies_on, locate_job, pods_of, shown_pods

MAX_FOLLOWED = 100
MAX_LINE_BYTES = 1 << 20


class PrefixedWriter:
    """Prefixes whole lines, so that logs do not mix. A line over the limit is split."""

    def __init__(self, prefix: bytes, write: Callable[[bytes], None]) -> None:
        self._prefix = prefix
        self._write = write
        self._unfinished = b""

    def write(self, chunk: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        if lines:
            self._write(b"".join(self._prefix + line + b"\n" for line in lines))
        if len(self._unfinished) > MAX_LINE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._unfinished:
            self.write(b"\n")


@dataclass(frozen=True, slots=True, kw_only=True)
class LogReader:
    namespace: str
    reference: str
    """The job, as the user named it."""
    kubeconfig: Path | None
    worker_context: str | None
    container: str | None
    follow: bool
    tail: int | None
    write: Callable[[bytes], None]
    note: Callable[[str], None]

    async def read(self, manager: Client, found: FoundJob) -> None:
        """If one Pod or worker fails, the others are still read, and the error comes last."""
        locations = locate_job(found, self.reference)
        shown = {} if self.worker_context else await shown_pods(manager, self.namespace, locations)
        if not shown:
            await self._read_on_workers(locations)
            return
        if left_out := [original.name for original, pods in shown.items() if not pods]:
            self.note(f"Pod {listed(left_out, 5)} is left out, as it is not on a virtual Node")
        pods = [(manager, pod) for each in shown.values() for pod in each]
        await self._copy_all(self._logs_of(pods), prefixed=len(pods) > 1 or len(shown) > 1)

    async def _read_on_workers(self, locations: Sequence[JobLocation]) -> None:
        if self.worker_context and len(locations) > 1:
            raise ConfigurationError(
                f"{self.reference} runs on {', '.join(each.cluster for each in locations)}, "
                "and --worker-context is for one worker. Name one of its Pods, as pod/NAME"
            )
        async with AsyncExitStack() as stack:
            pods, failures = [], []
            for location in locations:
                try:
                    rest_config = self._rest_config(location.cluster)
                    worker = await stack.enter_async_context(Client(rest_config))
                    pods += [(worker, pod) for pod in await self._pods_on(worker, location)]
                except (ConfigurationError, KubeError) as error:
                    failures.append(error)
            if pods:
                prefixed = len(pods) > 1 or len(locations) > 1
                await self._copy_all(self._logs_of(pods), prefixed=prefixed)
        if failures:
            raise failures[0]

    def _rest_config(self, cluster: str) -> RestConfig:
        context, contexts = self.worker_context or cluster, find_contexts(self.kubeconfig)
        if context not in contexts:
            raise ConfigurationError(
                f"{self.reference} was sent to {cluster}, and your kubeconfig has no context "
                f"{context!r}. The manager shows you none of its Pods, so add one, or name that "
                "worker's with --worker-context. Your contexts: " + (", ".join(contexts) or "none")
            )
        return find_rest_config(self.kubeconfig, context)

    async def _pods_on(self, worker: Client, location: JobLocation) -> Sequence[Json]:
        try:
            copies = await copies_on(worker, self.namespace, location)
            owned = await pods_of(worker, self.namespace, copies) if copies else None
        except ApiError as error:
            raise ConfigurationError(f"{location.cluster} answers: {error}") from None
        if not owned:
            raise ConfigurationError(self._why_no_copy(worker, location))
        hidden = f"you may not list {', '.join(sorted(owned.hidden))} on {location.cluster}"
        if owned.hidden and not owned.pods:
            raise ConfigurationError(f"found no Pods of {self.reference}, but {hidden}")
        if owned.hidden:
            self.note(f"{hidden}, so Pods that those own are left out")
        if not owned.pods:
            when = "any more" if location.has_finished else "yet"
            raise ConfigurationError(f"{self.reference} has no Pods on {location.cluster} {when}")
        return owned.pods

    def _why_no_copy(self, worker: Client, location: JobLocation) -> str:
        if location.has_finished:
            return (
                f"{self.reference} ended on {location.cluster}, and its copy there is gone, with "
                "its logs. A copy stays for retainFinished, unless its worker leaves the fleet"
            )
        return (
            f"{self.reference} was sent to {location.cluster}, but {worker.server} has no copy of "
            "it. Try again if it is just starting, and check that the context leads to that worker"
        )

    def _logs_of(self, pods: Sequence[tuple[Client, Json]]) -> list[ContainerLog]:
        if self.container:
            names = sorted({name for _, pod in pods for name in _containers_of(pod)})
            if self.container not in names:
                raise ConfigurationError(
                    f"{self.reference} has no container {self.container}, only {', '.join(names)}"
                )
            pods = [(worker, pod) for worker, pod in pods if self.container in _containers_of(pod)]
        # For a Pod that has no node, the server would answer with an empty log.
        logs = [
            ContainerLog(worker, ObjectKey.of(pod), self.container or default_container(pod))
            for worker, pod in pods
            if _has_node(pod)
        ]
        if not logs:
            raise ConfigurationError(f"no Pod of {self.reference} is on a node yet")
        if len(logs) < len(pods):
            self.note(f"{len(pods) - len(logs)} of {len(pods)} Pods are not on a node yet")
        if self.follow and len(logs) > MAX_FOLLOWED:
            raise ConfigurationError(
                f"{self.reference} has {len(logs)} Pods, and at most {MAX_FOLLOWED} can be "
                "followed. Leave out -f, or use kubectl logs for some of them"
            )
        return logs

    async def _copy_all(self, logs: Sequence[ContainerLog], *, prefixed: bool) -> None:
        failed = []

        async def copy(log: ContainerLog) -> None:
            try:
                await self._copy(log, prefixed=prefixed)
            except KubeError as error:
                if len(logs) == 1:
                    raise
                failed.append(log)
                self.note(f"pod/{log.pod.name}: {error}")

        async with anyio.create_task_group() as tasks:
            for log in logs:
                if self.follow:
                    tasks.start_soon(copy, log)
                else:
                    await copy(log)
        if failed:
            raise ConfigurationError(f"cannot read the logs of {len(failed)} of {len(logs)} Pods")

    async def _copy(self, log: ContainerLog, *, prefixed: bool) -> None:
        lines = PrefixedWriter(f"[pod/{log.pod.name}/{log.container}] ".encode(), self.write)
        write = lines.write if prefixed else self.write
        opening = log.client.log(log.pod, log.container, follow=self.follow, tail=self.tail)
        try:
            async with opening as chunks:
                async for chunk in followed(log, chunks) if self.follow else chunks:
                    write(chunk)
        finally:
            lines.flush()


def default_container(pod: Json) -> str:
    """The one that kubectl would choose."""
    names, chosen = _containers_of(pod), annotations_of(pod).get(DEFAULT_CONTAINER, "")
    return chosen if chosen in names else names[0]


def _has_node(pod: Json) -> bool:
    """A stand-in is on a virtual Node from the start, but shows its remote Pod's condition."""
    is_waiting = (condition_of(pod, "PodScheduled") or {}).get("status") == "False"
    return bool(pod["spec"].get("nodeName")) and not is_waiting


def _containers_of(pod: Json) -> list[str]:
    fields = "containers", "initContainers", "ephemeralContainers"
    return [each["name"] for field in fields for each in pod["spec"].get(field) or ()]
