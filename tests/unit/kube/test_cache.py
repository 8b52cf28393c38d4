import itertools
import math
import random
from collections import deque

import pytest

from dispatcher.kube.cache import Cache, Index
from dispatcher.kube.codec import LARGE_BYTES
from dispatcher.kube.meta import version_of
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.signal import Signal
from tests.unit.kube.objects import thing

A = ObjectKey("", "a")


def relist(cache, items, version):
    cache.begin_listing()
    cache.finish_listing(items, str(version))


def test_a_lagging_watch_does_not_undo_our_write():
    cache = Cache()
    cache.record(thing("a", 10))
    cache.observe(thing("a", 9), deleted=False)
    assert version_of(cache[A]) == "10"


def test_a_late_answer_does_not_revive_what_the_watch_saw_end():
    cache = Cache()
    cache.observe(thing("a", 6), deleted=True)
    cache.record(thing("a", 5))
    assert A not in cache


def test_a_lagging_watch_does_not_revive_an_earlier_namesake():
    cache = Cache()
    cache.record(thing("a", 3, uid="second"))
    cache.record_deletion(cache[A])
    cache.observe(thing("a", 1, uid="first"), deleted=False)
    assert A not in cache


def test_a_relist_reports_only_what_changed_and_what_vanished():
    cache = Cache()
    relist(cache, [thing("same", 1), thing("edited", 2), thing("gone", 3)], 3)
    changes = []
    cache.changed.connect(lambda old, new: changes.append((old, new)))
    relist(cache, [thing("same", 1), thing("edited", 4), thing("new", 5)], 6)
    assert changes == [
        (thing("edited", 2), thing("edited", 4)),
        (None, thing("new", 5)),
        (thing("gone", 3), None),
    ]


def test_a_relist_wins_after_the_server_was_restored_from_a_backup():
    cache = Cache()
    relist(cache, [thing("a", 90)], 100)
    cache.record_deletion(cache[A])
    relist(cache, [thing("a", 5)], 10)
    assert version_of(cache[A]) == "5"


def test_a_deletion_during_the_list_after_a_restore_hides_no_later_namesake():
    cache = Cache()
    relist(cache, [thing("a", 90)], 100)
    cache.begin_listing()
    cache.record_deletion(cache[A])
    cache.finish_listing([], "10")
    cache.observe(thing("a", 11, uid="again"), deleted=False)
    assert version_of(cache[A]) == "11"


@pytest.mark.parametrize("keep", [True, False])
def test_managed_fields_are_kept_only_on_request(keep):
    cache, obj = Cache(fields_managed_by="ours" if keep else ""), thing("a", 1)
    obj["metadata"]["managedFields"] = [{"manager": "theirs"}, {"manager": "ours"}]
    cache.record(obj)
    assert cache[A]["metadata"].get("managedFields") == ([{"manager": "ours"}] if keep else None)


class World:
    """A server that others write to as well, and a cache whose watch, lists and answers lag."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.versions = itertools.count(1)
        self.version = 0
        self.stored = {}
        self.events = deque()
        self.snapshot = None
        self.answers = []
        self.floor = {}  # the cache may show nothing older than our last answered write
        self.cache = Cache()
        self.shadow = {}
        self.cache.changed.connect(self.follow)

    def follow(self, old, new):
        key = ObjectKey.of(old or new)
        assert self.shadow.pop(key, None) == old
        if new:
            self.shadow[key] = new

    def write(self):
        key, ours = ObjectKey("", self.random.choice("ab")), self.random.random() < 0.6
        old, self.version = self.stored.get(key), next(self.versions)
        uid = old["metadata"]["uid"] if old else f"uid-{self.version}"
        new = thing(key.name, self.version, uid=uid)
        deleted = bool(old) and self.random.random() < 0.5
        self.events.append((new, deleted))
        if not deleted:
            self.stored[key] = new
            self.answers += [(new, False)] if ours else []
            return
        del self.stored[key]
        if ours and self.cache.get(key) == old:
            self.answers.append((new, True))

    def answer(self):
        if self.answers:
            obj, deleted = self.answers.pop(self.random.randrange(len(self.answers)))
            (self.cache.record_deletion if deleted else self.cache.record)(obj)
            key, version = ObjectKey.of(obj), int(version_of(obj))
            self.floor[key] = max(self.floor.get(key, 0), version)

    def watch(self):
        if self.events and self.snapshot is None:
            obj, deleted = self.events.popleft()
            self.cache.observe(obj, deleted=deleted)

    def list(self):
        """One step of three: the request, the server's snapshot, and the answer."""
        if self.snapshot is None:
            self.cache.begin_listing()
            self.snapshot = ()
        elif not self.snapshot:
            self.snapshot = list(self.stored.values()), str(self.version)
            self.events.clear()
        else:
            self.cache.finish_listing(*self.snapshot)
            self.snapshot = None


def test_own_writes_stay_visible_and_the_cache_converges():
    for seed in range(1500):
        world = World(seed)
        steps = [world.write, world.answer, world.watch, world.list]
        for step in world.random.choices(steps, weights=[4, 5, 2, 2], k=60):
            step()
            for key, obj in world.cache.items():
                assert int(version_of(obj)) >= world.floor.get(key, 0), seed
        while world.snapshot is not None:
            world.list()
        while world.events or world.answers:
            world.random.choice([world.watch, world.answer])()
        assert dict(world.cache) == world.stored == world.shadow, seed


def test_an_index_follows_its_cache():
    cache = Cache()
    cache.record(thing("b", 1, tags=["x", "y", "y"]))
    index = Index(cache, lambda obj: obj["tags"])
    cache.record(thing("a", 2, tags=["x"]))
    assert [obj["metadata"]["name"] for obj in index["x"]] == ["a", "b"]
    cache.record(thing("b", 3, tags=["z"]))
    cache.record_deletion(cache[A])
    assert list(index) == ["z"]
    assert index["x"] == []


def test_a_malformed_object_is_indexed_once_it_is_corrected():
    cache = Cache()
    cache.record(thing("a", 1))
    index = Index(cache, lambda obj: obj["tags"])
    cache.record(thing("a", 2, tags=["x"]))
    assert index["x"] == [cache[A]]


def test_a_listener_that_fails_or_leaves_does_not_cost_the_next_its_call():
    signal, heard = Signal(), []
    subscription = signal.connected(lambda: subscription.__exit__(None, None, None))
    subscription.__enter__()
    signal.connect(lambda: heard.append("first"))
    signal.connect(lambda: 1 / 0)
    signal.connect(lambda: heard.append("last"))
    signal.emit()
    assert heard == ["first", "last"]


def test_packed_objects_read_and_index_as_any_others():
    packing, plain = Cache(unpacked_bytes=1), Cache()
    told = [], []
    for cache, log in zip((packing, plain), told, strict=True):
        cache.changed.connect(lambda old, new, log=log: log.append((old, new)))
        parity = Index(cache, lambda obj: [int(version_of(obj)) % 2])
        relist(cache, [thing(name, n + 1) for n, name in enumerate("abcd")], 4)
        for n, name in enumerate("abcde"):
            cache.observe(thing(name, n + 6), deleted=name == "c")
        assert [ObjectKey.of(each).name for each in parity[0]] == ["a", "e"]

    assert dict(packing) == dict(plain)
    assert told[0] == told[1]
    assert not unpacked_in(packing)


def unpacked_in(cache):
    return [key.name for key in cache if cache[key] is cache[key]]


def test_the_latest_objects_stay_unpacked_up_to_a_number_of_bytes():
    cache = Cache(unpacked_bytes=5000)
    for version, name in enumerate("abcdefc", 1):
        cache.observe(thing(name, version, text="x" * 1000), deleted=False)
    assert unpacked_in(cache) == ["c", "d", "e", "f"]

    cache.observe(thing("d", 8), deleted=True)
    cache.observe(thing("g", 9, text="x" * 1000), deleted=False)
    assert unpacked_in(cache) == ["c", "e", "f", "g"]


@pytest.mark.parametrize("unpacked_bytes", [5000, math.inf])
def test_a_large_object_is_packed_at_once_and_pushes_out_no_other(unpacked_bytes):
    cache, large = Cache(unpacked_bytes=unpacked_bytes), thing("a", 2, text="x" * LARGE_BYTES)
    cache.observe(thing("small", 1), deleted=False)
    cache.observe(large, deleted=False)
    assert unpacked_in(cache) == ["small"]
    assert cache[A] == large
    assert LARGE_BYTES < cache.size_of(A) < LARGE_BYTES + 100


def test_what_was_trimmed_need_not_be_json():
    cache, trimmed = Cache(trimmed=True), thing("a", 1, kept=frozenset())
    relist(cache, [trimmed], 1)
    assert cache[A] is trimmed


def test_a_list_is_bounded_by_bytes_too():
    cache = Cache(unpacked_bytes=5000)
    relist(cache, [thing(f"job{n}", n + 1, text="x" * 1000) for n in range(50)], 50)
    assert len(cache) == 50
    assert len(unpacked_in(cache)) <= 4


def test_pages_show_only_once_their_list_is_finished_and_a_new_list_drops_them():
    cache = Cache(unpacked_bytes=1)
    cache.begin_listing()
    cache.take_listed([thing("expired", 1)])
    cache.begin_listing()
    cache.take_listed([thing("a", 2)])
    assert not cache
    cache.finish_listing([thing("b", 3)], "3")
    assert [key.name for key in cache] == ["a", "b"]
