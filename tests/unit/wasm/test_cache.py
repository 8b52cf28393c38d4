"""A dispatcher that has had a plugin does not depend on its server."""

import base64
import json
import os

import pytest
from structlog.testing import capture_logs

from dispatcher.placement import PluginError
from dispatcher.settings.wasm import OciReference, WasmArgs
from dispatcher.tools.plugin import push_plugin
from dispatcher.wasm import WasmFactory, cache
from dispatcher.wasm.oci import artifact
from dispatcher.wasm.sources import FetchedModule
from tests.support.guests import from_wat, kube_scheduler_guest, native_guest
from tests.support.placing import NAME
from tests.support.registry import serving_website

OLD, NEW = native_guest(""), kube_scheduler_guest("")


def push(url, module):
    return str(push_plugin(str(module), OciReference.parse(url), plain_http=False))


def loaded(factory, url, **args):
    """OLD or NEW."""
    plugin = factory(NAME, {"guestURL": url, **args})
    return {artifact.digest_of(each.read_bytes()): each for each in (OLD, NEW)}[
        f"sha256:{plugin.module.sha256}"
    ]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def start(folder):
    return lambda: WasmFactory(cache.ModuleCache(folder))


@pytest.fixture
def website():
    with serving_website(200, OLD.read_bytes()) as server:
        server.url = f"http://user:s3cret@{server.address}/plugin.wasm?token=s3cret"
        yield server


def test_a_moved_tag_is_followed_at_a_reload_or_a_start(registry, start):
    push(tag := registry.url("cost:v1"), OLD)
    running = start()
    assert loaded(running, tag) == OLD

    push(tag, NEW)
    assert loaded(running, tag) == OLD  # as for a second profile
    running.begin_reload()
    assert loaded(running, tag) == NEW

    push(tag, OLD)
    assert loaded(start(), tag) == OLD


def test_a_registry_that_is_down_stops_neither_a_reload_nor_a_start(registry, start):
    pinned, running = push(tag := registry.url("cost:v1"), OLD), start()
    assert loaded(running, tag) == loaded(running, pinned) == OLD

    registry.stop()
    running.begin_reload()

    for factory in running, start():
        with capture_logs() as logs:
            assert loaded(factory, tag) == loaded(factory, pinned) == OLD
        assert [each["url"] for each in logs] == [tag]  # a digest is not even asked for
    with pytest.raises(PluginError, match="the connection to the registry failed"):
        loaded(WasmFactory(), tag)


def test_a_slow_registry_is_given_up_and_asked_again_later(registry, start, monkeypatch):
    push(tag := registry.url("cost:v1"), OLD)
    loaded(start(), tag)
    push(tag, NEW)
    monkeypatch.setattr("dispatcher.wasm.factory.SECONDS_IF_CACHED", 0.05)
    running = start()

    with registry.hung(), capture_logs() as logs:
        assert loaded(running, tag) == OLD
    assert logs[0]["error"] == "the download took more than 0.05 s"

    running.retry_downloads()
    assert running.downloads_changed() == [tag]
    with registry.hung():
        running.begin_reload()
        assert loaded(running, tag) == NEW
    assert running.downloads_changed() == []


def test_a_module_that_is_cached_is_not_pulled_again(registry, start):
    push(tag := registry.url("cost:v1"), OLD)
    loaded(start(), tag)
    registry.stored(artifact.digest_of(OLD.read_bytes())).unlink()

    with capture_logs() as logs:
        assert loaded(start(), tag) == OLD
    assert logs == []


@pytest.mark.parametrize("answer", [(503,), (200, b"<html>Back soon")])
def test_a_website_that_is_down_stops_no_start(website, start, folder, answer):
    with capture_logs() as logs:
        loaded(start(), website.url)
        website.answer = answer
        running = start()
        assert loaded(running, website.url) == OLD
        running.retry_downloads()
    assert [each["log_level"] for each in logs] == ["info", "warning", "warning"]
    assert "s3cret" not in f"{logs}{[(each, each.read_bytes()) for each in folder.iterdir()]}"

    website.answer, website.requests = (200, OLD.read_bytes()), 0
    running.retry_downloads()
    running.retry_downloads()
    assert (running.downloads_changed(), website.requests) == ([], 1)


def test_sha256_chooses_between_the_cache_and_the_server(website, start):
    old, new = (FetchedModule(each.read_bytes()).sha256 for each in (OLD, NEW))
    loaded(start(), website.url)
    with pytest.raises(PluginError, match=r"not what args\.sha256 says"):
        loaded(start(), website.url, sha256=new)

    website.answer = 200, NEW.read_bytes()
    assert loaded(start(), website.url, sha256=old) == OLD
    assert loaded(start(), website.url, sha256=new) == NEW
    assert website.requests == 3


def test_a_broken_module_replaces_no_good_one(website, start):
    loaded(start(), website.url)
    website.answer = 200, from_wat("(module)").read_bytes()
    with pytest.raises(PluginError, match="it is not a placement plugin"):
        loaded(start(), website.url)

    website.answer = (503,)
    assert loaded(start(), website.url) == OLD


def entry(digest_from, manifest, module):
    digest = artifact.digest_of(digest_from.read_bytes()).encode()
    return b"\n".join((digest, base64.b64encode(manifest), module.read_bytes()))


@pytest.mark.parametrize("forged", ["nothing left", "module", "its digest too", "the manifest too"])
def test_an_altered_copy_is_not_used(registry, start, folder, forged):
    pinned = push(registry.url("cost:v1"), OLD)
    loaded(start(), pinned)
    real = registry.stored(OciReference.parse(pinned).digest).read_bytes()
    false = json.dumps(artifact.manifest_for(b"{}", NEW.read_bytes())).encode()
    (file,) = folder.iterdir()
    assert file.read_bytes() == entry(OLD, real, OLD)
    contents = {
        "nothing left": b"",
        "module": entry(OLD, real, NEW),
        "its digest too": entry(NEW, real, NEW),
        "the manifest too": entry(NEW, false, NEW),
    }
    file.write_bytes(contents[forged])

    assert loaded(start(), pinned) == OLD
    assert file.read_bytes() == entry(OLD, real, OLD)


def test_an_altered_copy_from_a_website_is_not_used(website, start, folder):
    loaded(start(), website.url)
    next(folder.iterdir()).write_bytes(entry(OLD, b"", NEW))
    website.answer = (503,)

    with pytest.raises(PluginError, match="HTTP 503"):
        loaded(start(), website.url)


def test_without_a_folder_a_reload_still_needs_no_server(website, start, folder):
    folder.write_text("not a folder")
    with capture_logs() as logs:
        loaded(running := start(), website.url)
    assert "set placement.pluginCacheDir" in logs[0]["event"]

    website.answer = (503,)
    running.begin_reload()
    assert loaded(running, website.url) == OLD


def test_a_full_cache_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_BYTES", 2500)
    modules, module = cache.ModuleCache(folder), FetchedModule(bytes(1000))
    a, b, c = (WasmArgs.parse({"guestURL": f"https://example.com/{name}"}) for name in "abc")
    for each in a, b:
        modules.put(each, module)
    (folder / "not ours").write_bytes(bytes(5000))
    for file in folder.iterdir():
        os.utime(file, (0, 0))

    modules.get(a)
    modules.put(c, module)

    assert [modules.get(each) for each in (a, b, c)] == [module, None, module]
    assert (folder / "not ours").exists()
