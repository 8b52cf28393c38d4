"""As `mutations`, for the mechanisms that only the kinds unknown to Kueue need."""

from dataclasses import replace

from dispatcher.controllers.queueing import decision as queueing
from dispatcher.controllers.workload import late_creates, operators
from dispatcher.controllers.workload.decision import claimed, copies, removal, starting, unclaimed
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import Delete, SetJobStatus
from dispatcher.controllers.workload.decision.state import Remote
from dispatcher.controllers.workload.late_creates import LateCreates
from dispatcher.kueue import status
from tests.model.mutations import never
from tests.model.server import WORKLOAD


def a_copy_is_created_running(patch):
    patch.setattr(copies, "prepared", lambda adapter, copy, remote: copy)
    return decide


def an_unanswered_create_is_forgotten(patch):
    patch.setattr(LateCreates, "note_sending", lambda *_: None)
    return decide


def a_former_leaders_create_is_forgotten(patch):
    patch.setattr(LateCreates, "begin_term", lambda *_: None)
    return decide


def a_deleted_workload_had_no_claim(patch):
    patch.setattr(late_creates, "_may_have_been_claimed", late_creates._is_claimed)
    return decide


def a_late_create_keeps_no_mirror(patch):
    remove = removal.remove_mirror
    patch.setattr(removal, "remove_mirror", lambda r: remove(replace(r, late_create_until=None)))
    return decide


def a_create_is_sent_again_unchecked(patch):
    patch.setattr(claimed, "confirm_no_copy", lambda job, remote: ())
    return decide


def the_first_job_does_not_wait_for_an_operator(patch):
    patch.setattr(operators, "WATCHING_SECONDS", 0)
    return decide


def the_hold_is_not_confirmed_before_a_create(patch):
    patch.setattr(unclaimed, "confirm_hold", lambda job: ())
    return decide


def the_hold_is_not_confirmed_before_a_start(patch):
    patch.setattr(claimed, "start_copy", lambda *args: starting.start_copy(*args)[1:])
    return decide


def a_lost_hold_is_ignored(patch):
    def mutated(observed):
        job = observed.job and replace(observed.job, has_lost_hold=False)
        return decide(replace(observed, job=job))

    return mutated


def a_lost_hold_stops_no_copy(patch):
    """The status is still left to the manager's operator."""
    ignoring = never(SetJobStatus, a_lost_hold_is_ignored(patch))
    return lambda each: (ignoring if each.job and each.job.has_lost_hold else decide)(each)


def any_size_passes_for_the_one_charged(patch):
    for stage in (claimed, unclaimed):
        patch.setattr(stage, "is_as_charged", lambda job, workload: True)
    return decide


def an_edit_of_the_size_is_forwarded(patch):
    patch.setattr(copies, "would_resize", lambda *_: False)
    return decide


def the_mirror_goes_before_the_copy(patch):
    def mirror_first(*args, **options):
        steps = removal.remove(*args, **options)
        mirror = [s for s in steps if isinstance(s, Delete) and s.resource.kind == WORKLOAD]
        return (*mirror, *(each for each in steps if each not in mirror))

    patch.setattr(claimed, "remove", mirror_first)
    return decide


def a_mirror_without_owner_has_no_copy(patch):
    patch.setattr(Remote, "may_hide_a_copy", False)
    return decide


def a_running_job_gets_a_new_workload_when_edited(patch):
    follow = queueing._follow

    def replacing(observed, workload):
        is_edited = workload.has_quota and workload.pods_wanted != observed.job["spec"]["size"]
        return queueing.DeleteWorkload(workload.json) if is_edited else follow(observed, workload)

    patch.setattr(queueing, "_follow", replacing)
    return decide


def a_waiting_jobs_workload_follows_no_edit(patch):
    patch.setattr(queueing, "_follow_edits", lambda *_: None)
    return decide


def quota_is_never_given_back(patch):
    patch.setattr(status, "release", lambda *_: None)
    return decide
