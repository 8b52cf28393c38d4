import sys

import anyio
import pytest

from dispatcher.kube.flowcontrol import all_of
from dispatcher.sandbox import SandboxError, programs


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture
def downloads(monkeypatch):
    """The prefixes downloaded into. Each takes ten seconds, and fails on another's leavings."""
    prefixes = []

    async def download(_specs, prefix):
        prefixes.append(prefix)
        prefix.mkdir()
        await anyio.sleep(10)

    monkeypatch.setattr(programs, "_download", download)
    return prefixes


@pytest.mark.looptime
async def test_callers_at_once_and_later_share_one_download(downloads, tmp_path):
    await all_of(programs.install("tool", ["tool==1"]) for _ in range(3))

    assert downloads == [await programs.install("tool", ["tool==1"])]
    assert downloads[0].is_relative_to(tmp_path)


@pytest.mark.looptime
async def test_an_interrupted_download_is_started_afresh(downloads):
    with anyio.move_on_after(1):
        await programs.install("tool", ["tool==1"])

    assert [await programs.install("tool", ["tool==1"])] * 2 == downloads


@pytest.mark.looptime
async def test_another_version_gets_another_prefix(downloads):
    assert await programs.install("tool", ["tool==1"]) != await programs.install(
        "tool", ["tool==2"]
    )


async def test_a_missing_rattler_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"pip install '\.\[sandbox\]'"):
        await programs.install("tool", ["tool==1"])
