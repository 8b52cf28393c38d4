"""A periodic look for mirrors and copies whose Workload is gone.

Events normally bring these to the Workload controller at once, and it alone decides what goes.
"""

from collections.abc import Callable

import anyio

from dispatcher.controllers.workload.observer import Observer
from dispatcher.kube.resources import Key


async def collect_garbage(
    observer: Observer, interval: float, reconcile: Callable[[Key], None]
) -> None:
    while True:
        await anyio.sleep(interval)
        for key in observer.fleet.holdings.workloads():
            if key not in observer.manager.workloads.cache:
                reconcile(key)
