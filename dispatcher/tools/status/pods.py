"""What a job's owner is told of its Pods, from the Pods record."""

from dataclasses import dataclass, replace

from dispatcher.kube.meta import true_condition
from dispatcher.kueue.pods_record import PodsRecord, PodTrouble, TroubleCode
from dispatcher.kueue.records import pods_of
from dispatcher.kueue.workload import Workload

_OUT_OF_MEMORY = "OOMKilled"
_ADVICE = {
    TroubleCode.NOT_CREATED: (
        "Submit it again with Pods that {worker} accepts, or ask an administrator to change what "
        "refuses them."
    ),
    TroubleCode.IMAGE: (
        "Check the image's name and tag, and that {worker} can reach its registry and has the "
        "pull Secret."
    ),
    TroubleCode.CONFIG: (
        "Check the container's command and security context, and that {worker} has each ConfigMap "
        "and Secret that it names."
    ),
    TroubleCode.UNSCHEDULABLE: (
        "The nodes of {worker} may only be full. If not, check the job's requests, node selector, "
        "tolerations and volumes."
    ),
    TroubleCode.CRASH_LOOP: "Its logs should say why.",
    TroubleCode.FAILED: "Its logs should say why.",
    TroubleCode.EVICTED: (
        "The worker stopped it. If that was for the Pod's own use of memory or disk, ask for more."
    ),
}


@dataclass(frozen=True, slots=True)
class PodProblemView:
    """What is wrong with `count` Pods. The details are those of one of them."""

    reason: str
    """The worker's, such as ImagePullBackOff or OOMKilled."""
    count: int
    pod: str
    container: str
    exit_code: int | None
    message: str

    @classmethod
    def of(cls, trouble: PodTrouble) -> "PodProblemView":
        reason = trouble.reason or trouble.code.value
        facts = trouble.count, trouble.pod, trouble.container, trouble.exit_code, trouble.message
        return cls(reason, *facts)


def summary_of(workload: Workload) -> str:
    """Pods that are well have no record, so Kueue's condition is all that tells of them."""
    if record := pods_of(workload):
        return _describe_counts(record) if record.is_visible else "hidden from the dispatcher"
    if workload.pod_sets_digest:  # the condition is then our own, and does not go by Pods
        return ""
    is_on_worker = workload.cluster_name and not workload.finish
    return "all ready" if is_on_worker and true_condition(workload.json, "PodsReady") else ""


def _describe_counts(record: PodsRecord) -> str:
    if not (crashing := _crashing(record)):
        return record.counts.describe()
    rest = replace(record.counts, running=record.counts.running - crashing)
    return f"{crashing} crashing, {rest.describe()}" if rest.total else f"{crashing} crashing"


def any_runs(record: PodsRecord) -> bool:
    return record.counts.running > _crashing(record)


def _crashing(record: PodsRecord) -> int:
    """How many have the phase Running, but are in a crash loop and not ready."""
    looping = sum(each.count for each in record.troubles if each.code is TroubleCode.CRASH_LOOP)
    return min(looping, record.counts.running - record.counts.ready)


def may_have_logs(record: PodsRecord) -> bool:
    counts = record.counts
    return bool(counts.total > counts.pending or culprit_in(record) or not record.is_visible)


def culprit_in(record: PodsRecord) -> PodTrouble | None:
    """The first trouble in which a container has ended badly."""
    return next((each for each in record.troubles if each.exit_code is not None), None)


def describe(trouble: PodTrouble) -> str:
    """Without the Pod's name, so that the cause fits on a line of `status`."""
    return replace(trouble, pod="").describe()


def describe_failure(trouble: PodTrouble) -> str:
    if trouble.exit_code is None:
        return describe(trouble)
    reason = f" ({trouble.reason})" if trouble.reason else ""
    return f"container {trouble.container} ended with exit code {trouble.exit_code}{reason}"


def advice_on(trouble: PodTrouble, worker: str) -> str:
    """It holds both while the job waits and once it has failed."""
    if trouble.reason == _OUT_OF_MEMORY:
        return f"Raise the memory request and limit of container {trouble.container}."
    if trouble.code is TroubleCode.NOT_CREATED and not trouble.is_lasting:
        return f"Such a refusal may pass by itself. If not, tell an administrator of {worker}."
    if trouble.code is TroubleCode.FAILED and trouble.exit_code is None:
        return ""  # the kubelet failed it, and has said why
    return _ADVICE[trouble.code].format(worker=worker)
