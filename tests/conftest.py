import gc
import logging
from contextlib import AsyncExitStack

import pytest
import structlog

from tests.support.waiting import held

WITHOUT_SERVERS = {"benchmarks", "model", "sdk", "unit"}
TOOLING = {"benchmarks", "test_chaos", "test_sandbox_kinds", "test_sandbox_kueue"}
FIRST_HALF = {
    "test_bound_pods",
    "test_chaos",
    "test_deleted_workers",
    "test_dependencies",
    "test_dispatch",
    "test_eviction",
    "test_heartbeat",
    "test_isolation",
    "test_job_and_copy",
    "test_logs",
    "test_membership",
    "test_ordering",
    "test_outages",
    "test_placement",
    "test_preemption",
    "test_queue",
    "test_replicas",
    "test_retention",
    "test_run_command",
    "test_sandbox",
    "test_sandbox_kueue",
    "test_sandbox_link",
    "test_simulate",
    "test_stand_ins",
    "test_stock_multikueue",
    "test_watching",
    "test_webhook",
    "test_worker_answers",
    "test_worker_identity",
    "test_workers",
}


@pytest.fixture
async def hold():
    """`value = await hold(manager)` stays inside an async context manager until the test ends.

    They are left in reverse order, so what is held last ends first.
    """
    async with AsyncExitStack() as stack:
        yield lambda manager: stack.enter_async_context(held(manager))


@pytest.fixture(autouse=True)
def _restore_logging():
    """A command that runs in the tests' own process configures logging for all of it."""
    loggers = [logging.getLogger(name) for name in ("", "aiohttp", "kubernetes_asyncio")]
    levels, handlers = {logger: logger.level for logger in loggers}, [*logging.root.handlers]
    yield
    for logger, level in levels.items():
        logger.setLevel(level)
    logging.root.handlers[:] = handlers
    logging.captureWarnings(False)
    structlog.reset_defaults()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(call):
    """Reports a failure inside a task group as itself. The groups around it would fill a page."""
    error = call.excinfo and call.excinfo.value
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        [error] = error.exceptions
        call.excinfo = pytest.ExceptionInfo.from_exception(error)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs two fixed halves side by side, each with a sandbox of its own.

    They leave the CPU idle at times, so a third process takes the other folders, one at a time.
    """
    items.sort(key=lambda item: _folder_of(item) == "benchmarks")  # not while the sandboxes start
    for item in items:
        if _is_in_first_half(item):
            group = "first"
        else:
            group = _folder_of(item) if _folder_of(item) in WITHOUT_SERVERS else "second"
        item.add_marker(pytest.mark.xdist_group(group))
        if _folder_of(item) != "unit" and TOOLING & {_folder_of(item), item.path.stem}:
            item.add_marker(pytest.mark.tooling)


def pytest_collection_finish():
    """Or each full garbage collection would stop the event loop to visit every test and module."""
    gc.collect()
    gc.freeze()


def _is_in_first_half(item):
    """Only the second half loads job CRDs, which takes a sandbox half a minute."""
    fixtures = item.fixturenames
    return item.path.stem in FIRST_HALF and "sandbox" in fixtures and "job_kinds" not in fixtures


def _folder_of(item):
    return item.nodeid.removeprefix("tests/").partition("/")[0]
