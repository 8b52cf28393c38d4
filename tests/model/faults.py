"""All that may befall the job. Each returns what it did, or nothing if it has no occasion."""

from dispatcher.kube.meta import condition_of, is_terminating, status_of, uid_of
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from tests.model.assumptions import is_overtaken
from tests.model.job_rules import is_active, is_running
from tests.model.kinds import BATCH_JOB, WITH_SUSPEND
from tests.model.process import WORKER_LOST_TIMEOUT
from tests.model.server import JOB, OF_A_CLAIM, WORKLOAD, Fault, is_foreign
from tests.unit.controllers.workload.decision import objects as edit

SPARED = "a"
"""The worker that is never hostile for good."""


# The job itself.


def job_ends(world):
    servers = [each for each in world.workers.values() if _has_pods(each)]
    if world.runs_on_manager and world.history.manager_wrote_status:
        servers.append(world.manager)
    if not (server := _any(world, servers)):
        return None
    ended = edit.with_verdict(server.job, succeeded=world.random.random() < 0.7)
    server.update(JOB, ended if world.kind is BATCH_JOB else edit.concluded(ended))
    return f"on {server.name}"


def pod_fails(world):
    if worker := _any(world, (each for each in world.workers.values() if _has_pods(each))):
        failed = status_of(worker.job).get("failed", 0) + 1
        worker.update(JOB, edit.with_status(worker.job, failed=failed))
        return f"on {worker.name}"
    return None


# Kueue.


def manager_evicts(world):
    return _preempt(world.manager)


def worker_evicts(world):
    worker = _any_holder(world, WORKLOAD)
    return worker and _preempt(worker)


def stale_preemption(world):
    """The scheduler applies all that Kueue owns, as it last saw it, without a version."""
    current = world.manager.workload
    seen = (obj for obj, _ in world.manager.events[WORKLOAD][-5:] if _can_be_preempted(obj))
    stale = current and _any(world, (obj for obj in seen if uid_of(obj) == uid_of(current)))
    if not stale:
        return None
    status = status_of(edit.evicted(stale))
    kueues = [each for each in status["conditions"] if each["type"] not in OF_A_CLAIM]
    ours = filter(None, (condition_of(current, kind) for kind in OF_A_CLAIM))
    world.manager.update(WORKLOAD, {**current, "status": status | {"conditions": [*kueues, *ours]}})
    if Workload(current).finish:
        world.reach("Finished is erased")
    return f"from version {stale['metadata']['resourceVersion']}"


def mirror_breaks(world):
    worker = _any_holder(world, WORKLOAD)
    if not worker or Workload(worker.workload).finish:
        return None
    if Workload(worker.workload).owner and world.random.random() < 0.5:
        worker.update(WORKLOAD, edit.finished(worker.workload, "OutOfSync"))
        world.reach("a mirror is OutOfSync")
        return f"OutOfSync on {worker.name}"
    worker.update(WORKLOAD, edit.with_spec(worker.workload, active=False))
    return f"deactivated on {worker.name}"


# People.


def workload_is_deleted(world):
    return _delete(world, world.manager, WORKLOAD)


def job_is_deleted(world):
    return world.history.copies and _delete(world, world.manager, JOB)


def mirror_is_deleted(world):
    return _delete(world, _any_holder(world, WORKLOAD), WORKLOAD)


def copy_is_deleted(world):
    return _delete(world, _any_holder(world, JOB), JOB)


def priority_changes(world):
    if not (workload := world.manager.workload):
        return None
    priority = workload["spec"]["priority"] + 1
    world.manager.update(WORKLOAD, edit.with_spec(workload, priority=priority))
    return f"to {priority}"


def job_is_resized(world):
    if not (job := world.manager.job):
        return None
    size = world.random.randint(1, 5)
    world.manager.update(JOB, edit.with_spec(job, size=size))
    return f"to {size}"


def hold_is_taken_off(world):
    """No webhook puts it back."""
    if not world.manager.job or world.runs_on_manager:
        return None
    if world.workers_that_run_it():
        world.reach("a running job loses its hold")
    if world.kind is WITH_SUSPEND:
        world.manager.update(JOB, edit.unsuspended(world.manager.job))
        return "by its owner"
    if world.manager_has_operator:
        return None
    world.install_operator_on_manager()
    return "as an operator appears on the manager"


def config_changes(world):
    world.candidates = tuple(c for c in world.workers if c == SPARED or world.random.random() < 0.5)
    return f"to {world.candidates}"


def fence_moves(world):
    inside = [c for c in world.workers if c == SPARED or world.random.random() < 0.5]
    world.outside_fence = world.workers.keys() - inside
    world.fenced.fence(f"region in ({','.join(inside)})")
    for process in world.processes:
        process.main.add()
    if any(each.name in world.outside_fence for each in world.workers_that_run_it()):
        world.reach("a job runs outside its fence")
    return f"to {inside}"


def another_owner_takes_a_name(world):
    return _take_a_name(world, origin="theirs")


def second_manager_takes_a_name(world):
    """With default settings it has our origin."""
    return _take_a_name(world, origin=edit.ORIGIN, annotations={names.MANAGER_UID: "theirs"})


def _take_a_name(world, origin, annotations=None):
    worker, kind = _any_but_spared(world), world.random.choice((WORKLOAD, JOB))
    if worker.objects[kind]:
        return None
    job = edit.with_metadata(edit.new_job(), uid="theirs")
    name = world.workload_key.name
    obj = job if kind == JOB else edit.with_metadata(edit.new_workload(job), name=name)
    labels = {"owner": "foreign", api.ORIGIN: origin, api.PREBUILT_WORKLOAD: name}
    worker.create(kind, edit.with_metadata(obj, labels=labels, annotations=annotations, uid=None))
    return f"{kind} on {worker.name}"


def worker_refuses(world):
    worker, kind = _any_but_spared(world), world.random.choice((WORKLOAD, JOB))
    worker.refuses ^= {kind}
    return f"{sorted(worker.refuses)} on {worker.name}"


# The dispatcher.


def crash(world):
    process = world.random.choice(world.processes)
    sent = [queue.request for queue in process.queues if queue.request]
    world.in_flight += [each for each in sent if each.is_write and world.random.random() < 0.5]
    world.stop_process(process)
    world.start_process()
    if sent:
        world.reach("a crash cuts a plan short")
    return f"of {process.name}"


def second_leader(world):
    if len(world.processes) > 1:
        return None
    world.start_process()
    return "starts"


def leader_freezes(world):
    """It wakes to replay old events, and acts on each as if it were news."""
    process, steps = world.processes[-1], world.random.choice((60, 120, 180))
    for view in process.views.values():
        view.step()
    for actor in process.actors:
        world.stall(actor, steps)
    return process.name


def leader_loses_the_manager(world):
    """Its watches there fall silent for a while, and nobody else is quick to clean up."""
    for watch in world.processes[-1].views["manager"].watches.values():
        world.stall(watch, world.random.choice((10, 30, 90)))
    for queue in world.processes[0].worker_queues.values():
        world.stall(queue, 40)
    return world.processes[-1].name


def copy_watches_lag(world):
    for process in world.processes:
        for cluster in world.workers:
            world.stall(process.views[cluster].watches[JOB], 150)
    return "behind"


def worker_queues_lag(world):
    if not (worker := _any_holder(world, WORKLOAD)):
        return None
    for process in world.processes:
        world.stall(process.worker_queues[worker.name], 80)
    return f"on {worker.name}"


def placement_changes(world):
    world.random.choice(world.processes).placer.think_again()
    return "its mind"


# The network.


def partition(world):
    return _strike(world, Fault.CUT_OFF)


def token_expires(world):
    return _strike(world, Fault.UNAUTHORIZED)


def kubeconfig_is_swapped(world):
    return _strike(world, Fault.SWAPPED)


def worker_is_declared_dead(world):
    if not (worker := _any(world, (w for w in world.workers.values() if w.fault is Fault.CUT_OFF))):
        return None
    worker.fault = Fault.DEAD
    return worker.name


def worker_returns(world):
    if not (worker := _any(world, (each for each in world.workers.values() if each.fault))):
        return None
    worker.fault = None
    return worker.name


def manager_is_cut_off(world):
    for worker in world.workers.values():
        worker.fault = Fault.CUT_OFF
    for process in world.processes:  # no worker is taken for silent while another seems connected
        for view in process.views.values():
            if view.is_ready():
                view.step()
    return "from every worker"


def network_returns(world):
    for worker in world.workers.values():
        worker.fault = None
    return "to every worker"


def creates_time_out(world):
    worker = _any_but_spared(world)
    worker.creates_time_out = not worker.creates_time_out
    return f"{worker.creates_time_out} on {worker.name}"


def time_passes(world):
    world.now += 0.4 * WORKER_LOST_TIMEOUT
    return f"until {world.now}"


def a_minute_passes(world):
    world.now += 60
    return f"until {world.now}"


def outage_lasts(world):
    world.now += WORKER_LOST_TIMEOUT
    return f"until {world.now}"


def request_hangs(world, queue):
    """Its sender gives up. It lands at once, or later, or never."""
    request = queue.request
    if request.is_write and world.random.random() < 0.3:
        if world.land_unheard(request):
            world.reach("an answer is lost")
    elif request.is_write:
        world.in_flight.append(request)
    return queue.time_out()


def request_lands_late(world):
    return _land(world, _any(world, world.in_flight))


def copy_lands_at_the_worst_time(world):
    """Which is when a later mirror is there for it to adopt, or if it needs none, another copy."""
    copies = (each for each in world.in_flight if each.creates_a_copy)
    if world.kind is not BATCH_JOB and (running := world.workers_that_run_it()):
        return _land(world, _any(world, (each for each in copies if each.server not in running)))
    return _land(world, _any(world, filter(_finds_a_later_mirror, copies)))


def _strike(world, fault):
    worker = _any_holder(world, WORKLOAD) or _any(world, world.workers.values())
    if worker.fault:
        return None
    worker.fault = fault
    worker.swapped_for = _any(
        world, (each for each in world.workers.values() if each is not worker)
    )
    return f"on {worker.name}"


def _land(world, request):
    if not request:
        return None
    world.in_flight.remove(request)
    if not world.land_unheard(request):
        return f"{request} fails"
    world.reach("a request lands late")
    if request.creates_a_copy and is_overtaken(world, request):
        world.reach("a copy lands after its claim")
    if request.creates_a_copy and _finds_a_later_mirror(request):
        world.reach("a late copy finds a later mirror")
    return str(request)


def _finds_a_later_mirror(request):
    worker = request.server
    meant_for = request.basis.observed.remotes[worker.name].mirror
    return worker.workload and uid_of(worker.workload) != meant_for.uid


def _any(world, options):
    options = list(options)
    return world.random.choice(options) if options else None


def _any_holder(world, kind):
    held = ((worker, worker.objects[kind]) for worker in world.workers.values())
    return _any(world, (worker for worker, obj in held if obj and not is_foreign(obj)))


def _any_but_spared(world):
    return _any(world, (worker for worker in world.workers.values() if worker.name != SPARED))


def _has_pods(worker):
    return worker.job and is_running(worker.job) and is_active(worker.job)


def _can_be_preempted(found):
    workload = Workload(found)
    return workload.has_quota and not (workload.eviction or workload.finish)


def _preempt(server):
    if not (server.workload and _can_be_preempted(server.workload)):
        return None
    server.update(WORKLOAD, edit.evicted(server.workload))
    return f"on {server.name}"


def _delete(world, server, kind):
    obj = server and server.objects[kind]
    if not obj or is_terminating(obj):
        return None
    server.delete(kind, obj)
    return f"on {server.name}"
