"""What a job's owner is told of evictions."""

import re
from collections import Counter
from contextlib import suppress

from dispatcher.kube.resources import Json
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import Workload
from dispatcher.telemetry.text import sentence

FROM_THE_BEGINNING = "Its next run starts from the beginning."

# All of these match Kueue's messages.
_BY_ONE_CHECK = re.compile(r'(?s)[\w ]+ due to AdmissionCheck in \w+ state: "[^"]+" \((.*)\)')
_IDENTIFIERS = re.compile(r" \(UID: [^()]*\)|; preemptor (?:path|effective priority): .*")
_OF_EARLIER_ATTEMPT = "Previously: "
_BEFORE_OUR_CAUSE = re.compile(r'\A[^:]+(?:: "[^"]+"[^:]+)?Previously: "Ready"\. ')


def cause_in(message: str) -> str:
    """An eviction's message, without what Kueue wraps around it and without identifiers.

    That message is all that is left of the cause once the events have expired. Ours begins with
    MultiKueue's text, which is there for scripts. The rest of it is shown whole.
    """
    message = message.removeprefix(_OF_EARLIER_ATTEMPT)
    if wrapped := _BY_ONE_CHECK.fullmatch(message):
        message = wrapped[1]
    return _IDENTIFIERS.sub("", _BEFORE_OUR_CAUSE.sub("", message))


def describe_eviction(lead: str, eviction: Json) -> str:
    """`lead` is such as "It was evicted". An admission check gives its cause as a sentence."""
    cause = cause_in(eviction.get("message", ""))
    if cause and eviction.get("reason") == "AdmissionCheck":
        return f"{sentence(lead)} {sentence(cause)}"
    return sentence(lead, cause)


def has_run_before(workload: Workload) -> bool:
    """Whether an attempt that has ended got as far as a worker."""
    if "accumulatedPastExecutionTimeSeconds" in workload.status:
        return True
    with suppress(BadClaim):
        claim = Claim.on(workload)
        return claim is not None and (not claim.stands or claim.attempt < workload.attempt)
    return False


def evictions_of(workload: Workload) -> dict[str, int]:
    """How often it was evicted, by reason."""
    counts: Counter[str] = Counter()
    for each in workload.status.get("schedulingStats", {}).get("evictions") or ():
        counts[each["reason"]] += each["count"]
    return dict(counts)
