"""The conformance kit: does an adapter keep the promises that the dispatcher relies on?"""

from collections.abc import Collection, Mapping
from typing import Any

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.conformance.checks import CHECKS, identity
from dispatcher.jobs.conformance.subject import Fault, Subject
from dispatcher.jobs.declarative import DeclarativeAdapter
from dispatcher.kube.resources import Json
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.section import advice_on


def check_adapter(
    adapter: JobAdapter | Mapping[str, Any],
    sample: Json,
    *,
    running: Json | None = None,
    succeeded: Json | None = None,
    failed: Json | None = None,
    skip: Collection[str] = (),
) -> None:
    """Raises an `AssertionError` that lists what to mend. It needs no cluster.

    `adapter` may also be an entry of `adapters.custom`. `sample` is a job as a user would submit
    it, and the next three are statuses as its operator writes them. `skip` names checks that do
    not apply to the kind.
    """
    __tracebackhide__ = True
    for name in set(skip) - CHECKS.keys():
        raise ValueError(f"there is no check {name!r}; {advice_on(name, CHECKS)}")
    if isinstance(adapter, Mapping):
        configuration = loader.override(Configuration(), {"adapters": {"custom": [adapter]}})
        adapter = DeclarativeAdapter(configuration.adapters.custom[0])
    if not isinstance(adapter, JobAdapter):
        raise TypeError(f"check_adapter takes an instance of JobAdapter, not {adapter!r}")
    subject = Subject(adapter, sample, running, succeeded, failed)
    faults: dict[str, str] = {}  # by message, since a method that raises fails many checks
    for name, check in CHECKS.items():
        try:
            if name not in skip:
                check(subject)
        except Fault as fault:
            faults.setdefault(str(fault), name)
            if check is identity:
                break
    if faults:
        lines = (f"  {name}: {message}" for message, name in faults.items())
        raise AssertionError("\n".join((f"{type(adapter).__name__} does not conform:", *lines)))
