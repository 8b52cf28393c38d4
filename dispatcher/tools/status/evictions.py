"""What a job's owner is told of evictions."""

import re
from collections import Counter
from contextlib import suppress

from dispatcher.kueue import messages
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import Workload

FROM_THE_BEGINNING = "Its next run starts from the beginning."

# All three match Kueue's messages.
_BY_ONE_CHECK = re.compile(r'(?s)[\w ]+ due to AdmissionCheck in \w+ state: "[^"]+" \((.*)\)')
_IDENTIFIERS = re.compile(r" \(UID: [^()]*\)|; preemptor (?:path|effective priority): .*")
_OF_EARLIER_ATTEMPT = "Previously: "


def cause_in(message: str) -> str:
    """An eviction's message, without what Kueue wraps around it and without identifiers.

    That message is all that is left of the cause once the events have expired. Ours begins with
    MultiKueue's text, which is there for scripts.
    """
    message = message.removeprefix(_OF_EARLIER_ATTEMPT)
    if wrapped := _BY_ONE_CHECK.fullmatch(message):
        message = wrapped[1]
    own = message.partition(messages.DISPATCHING_AGAIN)[2]
    return _IDENTIFIERS.sub("", own[:1].upper() + own[1:] or message)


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
