"""The conformance kit: does an adapter keep the promises that the dispatcher relies on?"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.conformance.checks import CHECKS, identity
from dispatcher.jobs.conformance.subject import AdapterUnderTest, Violation
from dispatcher.jobs.declarative import adapter_for
from dispatcher.kube.resources import Json
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import advice_on


def check_adapter(
    adapter: JobAdapter | Mapping[str, Any],
    sample: Json,
    *,
    running: Json | None = None,
    succeeded: Json | None = None,
    failed: Json | None = None,
    reclaimed: Json | None = None,
    skip: Collection[str] = (),
) -> None:
    """Raises an `AssertionError` that lists what to fix. It needs no cluster.

    `adapter` may also be an entry of `adapters.custom`. `sample` is a job as a user would submit
    it, and the next four are statuses as its operator writes them. `reclaimed` is `running` once
    Kueue has taken back the quota of some pods that are done. `skip` names checks that do not
    apply to the kind.
    """
    __tracebackhide__ = True
    _require_checks(skip)
    statuses = {
        "running": running,
        "succeeded": succeeded,
        "failed": failed,
        "reclaimed": reclaimed,
    }
    for name, value in {"sample": sample, **{n: s for n, s in statuses.items() if s}}.items():
        _require_json_object(name, value)
    title = type(adapter).__name__
    if isinstance(adapter, Mapping):
        configuration = loader.override(Configuration(), {"adapters": {"custom": [adapter]}})
        [entry] = configuration.adapters.custom
        adapter, title = adapter_for(entry), entry.name
    if not isinstance(adapter, JobAdapter):
        raise TypeError(f"check_adapter takes an instance of JobAdapter, not {adapter!r}")
    subject = AdapterUnderTest(adapter, sample, running, succeeded, failed, reclaimed)
    if faults := faults_of(subject, skip):
        lines = (f"  {name}: {message}" for name, message in faults.items())
        raise AssertionError("\n".join((f"{title} does not conform:", *lines)))


def faults_of(subject: AdapterUnderTest, skip: Collection[str] = ()) -> dict[str, str]:
    """By check. A method that raises fails many, so each fault is given once."""
    faults: dict[str, str] = {}
    for name, check in CHECKS.items():
        try:
            if name not in skip:
                check(subject)
        except Violation as fault:
            is_declarative = getattr(subject.adapter, "is_declarative", False)
            if (message := fault.by_key if is_declarative else str(fault)) not in faults.values():
                faults[name] = message
            if check is identity:
                break
    return faults


def _require_checks(skip: Collection[str]) -> None:
    if isinstance(skip, str):
        raise TypeError(f"skip takes a list of names, such as [{skip!r}]")
    for name in set(skip) - CHECKS.keys():
        raise ValueError(f"there is no check {name!r}; {advice_on(name, CHECKS)}")


def _require_json_object(name: str, value: object) -> None:
    """Bad input must not be reported as a fault of the adapter."""
    if not isinstance(value, dict):
        raise TypeError(f"`{name}` must be a dict, not {type(value).__name__}")
    try:
        json.dumps(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"`{name}` must be plain JSON, with dates in quotes: {error}") from None
