"""What the API server demands of a Job's status, and what that status says."""

from dispatcher.kube.meta import status_of, true_condition

_LEADS_TO = {"SuccessCriteriaMet": "Complete", "FailureTarget": "Failed"}


def end_of(job):
    return next((end for end in _LEADS_TO.values() if true_condition(job, end)), None)


def fate_of(job):
    """How it has ended or is bound to end."""
    return next((end for sign, end in _LEADS_TO.items() if true_condition(job, sign)), None)


def is_active(job):
    return bool(status_of(job).get("active"))


def is_running(job):
    return not job["spec"].get("suspend") and not fate_of(job)


def why_invalid(old, new):
    """None if the server lets the status change so."""
    before, after = status_of(old), status_of(new)
    for counter in ("succeeded", "failed"):
        if after.get(counter, 0) < before.get(counter, 0):
            return f"{counter} falls"
    for kind in (*_LEADS_TO, *_LEADS_TO.values()):
        if true_condition(old, kind) and not true_condition(new, kind):
            return f"{kind} is undone"
    if all(true_condition(new, sign) for sign in _LEADS_TO):
        return "it both succeeds and fails"
    if "startTime" in before and "startTime" not in after and not new["spec"]["suspend"]:
        return "startTime is removed while it is not suspended"
    return _why_not_a_valid_end(new) if end_of(new) else None


def _why_not_a_valid_end(job):
    if end_of(job) != fate_of(job):
        return "it ends without the interim condition"
    if is_active(job) or "startTime" not in status_of(job):
        return "it ends with active pods, or without a startTime"
    if (end_of(job) == "Complete") != ("completionTime" in status_of(job)):
        return "completionTime does not go with its end"
    return None
