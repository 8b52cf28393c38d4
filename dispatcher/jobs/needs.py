"""What a job needs on its worker, and does not bring."""

from collections.abc import Callable, Collection, Iterator, Sequence

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.dependencies import Dependency, DependencyRules, needs_of
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.needs import MAX_NEEDS, NEED_KINDS, Need
from dispatcher.kube.resources import SECRETS, Json, ObjectKey, Resource
from dispatcher.kueue import names
from dispatcher.settings.configuration import Configuration

_EVERYTHING = "*"


def checked_kinds(configuration: Configuration) -> list[Resource]:
    checks_secrets = configuration.placement.check_secrets
    return [each for each in NEED_KINDS.values() if checks_secrets or each != SECRETS]


class NeedRules:
    def __init__(
        self,
        configuration: Configuration,
        sending: DependencyRules,
        cannot_send: Callable[[Dependency], bool] = lambda _: False,
    ) -> None:
        self._sending = sending
        self._cannot_send = cannot_send
        self._kinds = [each.kind for each in checked_kinds(configuration)]

    def needs_of(
        self, adapter: JobAdapter, members: Sequence[Json], to_come: Collection[Dependency] = ()
    ) -> tuple[Need, ...]:
        """Of a job, or of a pod group's Pods, as if the manager had those that are `to_come`.

        Claims are first, so that they are within the limit.
        """
        needs: set[Need] = set()
        sent: set[Dependency] = set()
        for job in members:
            needs.update(self._named_by(adapter, job))
        for job in members if needs else ():
            wanted = self._sending.wanted_by(adapter, job)
            sent.update(each for each in wanted if each in to_come or not self._cannot_send(each))
        left = (each for each in needs if Dependency(*each) not in sent)
        in_order = sorted(left, key=lambda each: (self._kinds.index(each.kind.kind), each.key))
        return tuple(in_order[:MAX_NEEDS])

    def _named_by(self, adapter: JobAdapter, job: Json) -> Iterator[Need]:
        namespace, listed = (
            ObjectKey.of(job).namespace,
            annotations_of(job).get(names.ASSUME_PRESENT, ""),
        )
        assumed = {each.strip() for each in listed.split(",")}
        for kind, name in () if _EVERYTHING in assumed else needs_of(adapter, job):
            if kind in self._kinds and name not in assumed:
                yield Need.of(kind, namespace, name)
