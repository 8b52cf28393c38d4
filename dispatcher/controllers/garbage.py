"""A periodic look for mirrors and copies whose Workload is gone or finished.

Events normally bring these to the Workload controller at once, and it alone decides what goes.
"""

from collections.abc import Callable

import anyio

from dispatcher.controllers.manager import Manager
from dispatcher.fleet.fleet import Fleet
from dispatcher.kube.resources import Key
from dispatcher.kueue.workload import Workload


async def collect_garbage(
    manager: Manager, fleet: Fleet, interval: float, reconcile: Callable[[Key], None]
) -> None:
    while True:
        await anyio.sleep(interval)
        for key in fleet.holdings.workloads():
            found = manager.workloads.cache.get(key)
            if not found or Workload(found).finish:
                reconcile(key)
