import os

import pytest
import pytest_asyncio

from dispatcher.sandbox import Sandbox, programs
from tests.support.fleet import Fleet, Worker
from tests.support.kinds import SHARED, write_loose_crds
from tests.support.waiting import held

WORKERS = [f"worker{n + 1}" for n in range(int(os.environ.get("SANDBOX_WORKERS", "5")))]


def pytest_collection_modifyitems(items):
    """Of the tests on the sandbox, those that need job CRDs go last: the CRDs slow the rest."""
    places = [place for place, item in enumerate(items) if "sandbox" in item.fixturenames]
    ordered = sorted((items[n] for n in places), key=lambda item: "job_kinds" in item.fixturenames)
    for place, item in zip(places, ordered, strict=True):
        items[place] = item


@pytest.fixture
def _function_scoped_runner(_session_scoped_runner):
    """Puts this folder's tests and fixtures on the session's loop, where the sandbox's clients are.

    pytest-asyncio's settings cannot differ by folder, and unit tests need a loop each.
    """
    return _session_scoped_runner


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def sandbox():
    """An empty `KUEUE_CRDS` asks for the loose CRDs, even where upstream's are at hand."""
    upstream = SHARED / "kueue-crds"
    crds = upstream if upstream.is_dir() and "KUEUE_CRDS" not in os.environ else None
    async with held(Sandbox.start(WORKERS, default_crds=crds)) as started:
        yield started


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def job_kinds(sandbox, tmp_path_factory):
    """The custom kinds that the manager, worker1 and worker2 serve from here on."""
    if "JOB_CRDS" not in os.environ:
        crds = SHARED / "job-crds"
        if not crds.is_dir():
            crds = write_loose_crds(tmp_path_factory.mktemp("job-crds"))
        await sandbox.add_job_crds(crds)
    return sandbox.manager.custom_job_kinds or pytest.skip("needs job CRDs: set JOB_CRDS")


@pytest.fixture
def make_fleet(sandbox, hold):
    """`await make_fleet(Worker("worker1", cpu="4"), ...)`, with the options of `Fleet.carve`."""

    def make(*workers, **options):
        if any(worker.name not in WORKERS for worker in workers):
            pytest.skip("needs more workers than SANDBOX_WORKERS")
        return hold(Fleet.carve(sandbox, *workers, **options))

    return make


@pytest.fixture
async def fleet(make_fleet):
    return await make_fleet(Worker("worker1"), Worker("worker2"))


@pytest.fixture
def real_kueue(sandbox):
    if not sandbox.has_real_kueue:
        pytest.skip("needs a real Kueue: set KUEUE_BIN")


@pytest.fixture
def shared():
    """The folder of upstream's CRDs and sample jobs, beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip(f"needs upstream's files in {SHARED}")
    return SHARED


@pytest.fixture
async def kubectl():
    return await programs.kubectl()
