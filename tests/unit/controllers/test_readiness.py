"""What a set's Pod on the manager shows of its remote Pod's containers."""

import pytest

from dispatcher.controllers.readiness import _PodState, _status_with
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.binding import bound_condition
from tests.support import pod_objects as p

UNBOUND = p.pod(status={"phase": "Pending"})
BOUND = p.pod(status={"phase": "Pending", "conditions": [bound_condition("job")]})


def shown(pod, status):
    caches = p.Caches(remote_pods=True)
    caches.put_copy(p.COPY)
    caches.put_pods(p.pod(status=status))
    state = _PodState.of_remote(caches.pods.get("a", ObjectKey.of(pod)), p.COPY).shown_on(pod)
    written = pod | {"status": _status_with(pod, state)}
    assert _PodState.of(written) == state  # or it would be written again
    return written["status"]["containerStatuses"]


async def test_only_a_bound_pod_shows_containers_and_only_its_own():
    status = p.running(last=p.exited(1))
    [main] = status["containerStatuses"]
    main |= {"ready": True, "restartCount": 3}
    status["containerStatuses"].append(main | {"name": "injected"})

    assert shown(BOUND, status) == [{"name": "main", "ready": True, "state": main["state"]}]
    assert shown(UNBOUND, status) == []


@pytest.mark.parametrize(
    ("status", "reason"), [(p.crashing(), "CrashLoopBackOff"), (p.failed(), None)]
)
async def test_a_container_that_has_exited_is_shown_as_waiting(status, reason):
    state = {"waiting": {"reason": reason}}

    assert shown(BOUND, status) == [{"name": "main", "ready": False, "state": state}]
