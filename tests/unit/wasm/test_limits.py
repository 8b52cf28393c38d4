"""Whatever a guest does, it is stopped, named, and replaced."""

import gc
import re
import struct
import time
import weakref
from itertools import pairwise, product
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from dispatcher.placement import CycleState, PluginError, PluginRegistry, build_handles
from dispatcher.settings.placement import PlacementSettings
from dispatcher.wasm import limits, plugin
from dispatcher.wasm.instance import Instance
from dispatcher.wasm.limits import Budget
from dispatcher.wasm.native.messages import Hook, Tag
from tests.support import guests
from tests.support.guests import FAULTS, from_wat, kube_scheduler_guest, misbehaving
from tests.support.placing import NAME, fleet, job, rank, verdicts

WASI = '"wasi_snapshot_preview1"'
TRAPS_ON_LONG_NAMES = """(module
  (import "k8s.io/scheduler" "currentNodeName" (func $name (param i32 i32) (result i32)))
  (memory (export "memory") 1)
  (global $calls (mut i64) (i64.const 0))
  (func (export "score") (result i64)
    (global.set $calls (i64.add (global.get $calls) (i64.const 1)))
    (if (i32.gt_u (call $name (i32.const 0) (i32.const 64)) (i32.const 1)) (then unreachable))
    (i64.shl (global.get $calls) (i64.const 32))))"""


def failure_of(guest, clusters=None):
    return rank(guest, clusters or fleet(a={})).failure


def scoring(expression, imports=""):
    """A guest whose score is the value of an i32 expression."""
    return from_wat(f"""(module {imports} (memory (export "memory") 1) (table $table 1 funcref)
      (func (export "score") (result i64)
        (i64.shl (i64.extend_i32_u {expression}) (i64.const 32))))""")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(plugin, "time", clock)
    return clock


@pytest.mark.parametrize("abi", ["native", "kube-scheduler"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_the_decision_with_the_plugins_name_and_the_cause(load, abi, fault):
    failure = failure_of(load(misbehaving(fault, abi)))
    assert re.match(f"{NAME} failed: .*{FAULTS[fault].cause}", failure)


@pytest.mark.parametrize(
    ("budget", "cause"),
    [(Budget(10_000, 1), "ran out of fuel"), (Budget(2**62, 0.02), "ran out of time")],
)
def test_fuel_and_time_each_stop_a_loop_alone(load, monkeypatch, budget, cause):
    monkeypatch.setattr(plugin, "decision_budget", lambda _: budget)
    assert cause in failure_of(load(misbehaving("loops")))


def test_the_clock_starts_again_after_guests_were_idle(load, monkeypatch):
    monkeypatch.setattr(plugin, "decision_budget", lambda _: Budget(2**62, 0.02))
    monkeypatch.setattr("dispatcher.wasm.runtime._IDLE_TICKS", 1)
    guest = load(misbehaving("loops"))
    while guest._instance._clock._ticks_left:
        time.sleep(0.01)
    assert "ran out of time" in failure_of(guest)


@pytest.mark.parametrize("delay", ["stall", "collection"])
def test_a_guest_is_not_charged_for_the_hosts_delays(load, monkeypatch, delay):
    guest, write = load(from_wat(TRAPS_ON_LONG_NAMES)), Instance.write
    monkeypatch.setattr(plugin, "decision_budget", lambda _: Budget(2**62, 0.02))

    def delayed(*arguments):
        until = time.thread_time() + 0.05
        if delay == "stall":
            time.sleep(0.05)
        while delay == "collection" and gc.isenabled() and time.thread_time() < until:
            gc.collect(0)
        write(*arguments)

    monkeypatch.setattr(Instance, "write", delayed)
    assert verdicts(guest, fleet(a={}, b={})) == {"a": 1, "b": 2}
    assert gc.isenabled()


def test_many_short_calls_run_out_of_time_together(load, monkeypatch):
    monkeypatch.setattr(plugin, "decision_budget", lambda _: Budget(2**62, 0.001))
    guest = load(kube_scheduler_guest("(return (i32.const 0))"))
    assert "ran out of time" in failure_of(guest, fleet(**{f"c{n}": {} for n in range(2000)}))


@pytest.fixture
def writes(monkeypatch):
    """Each write to a guest's memory takes 30 ms of a CPU clock that otherwise stands still."""
    done = []
    monkeypatch.setattr(Instance, "write", lambda *arguments: done.append(arguments))
    cpu_clock = SimpleNamespace(thread_time=lambda: 0.03 * len(done))
    monkeypatch.setattr("dispatcher.wasm.instance.time", cpu_clock)
    return done


@pytest.mark.parametrize("calls", [4, 100])
def test_calls_to_the_host_run_out_of_time_even_outside_a_loop(load, writes, calls):
    imports = f'(import {WASI} "random_get" (func $f (param i32 i32) (result i32)))'
    call = "(drop (call $f (i32.const 0) (i32.const 8)))"
    guest = load(scoring(f"(block (result i32) {call * calls} (i32.const 0))", imports))
    assert "ran out of time" in failure_of(guest)
    assert len(writes) == 4


def test_one_budget_covers_all_the_calls_of_a_decision_and_no_more(load, monkeypatch):
    monkeypatch.setattr(plugin, "decision_budget", lambda _: Budget(25_000, 1))
    fill = "(memory.fill (i32.const 0) (i32.const 0) (i32.const 10000))"
    guest = load(kube_scheduler_guest(f"{fill} (return (i32.const 0))"))
    for _ in range(3):
        assert failure_of(guest, fleet(a={}, b={})) == ""
    assert "ran out of fuel" in failure_of(guest, fleet(a={}, b={}, c={}))


def test_each_queue_sort_has_a_budget_of_its_own(load, monkeypatch):
    monkeypatch.setattr(plugin, "decision_budget", lambda _: Budget(15_000, 1))
    fill = "(memory.fill (i32.const 8192) (i32.const 0) (i32.const 10000))"
    answer = struct.pack("<IIq", Tag.SORT_KEY, 8, 7)
    once, twice = (
        load(guests.native_guest(fill * times, hook=Hook.QUEUE_SORT, answer=answer))
        for times in (1, 2)
    )
    assert [once.queue_sort(job()) for _ in range(3)] == [7, 7, 7]
    with pytest.raises(PluginError, match="ran out of fuel"):
        twice.queue_sort(job())


def test_the_budget_grows_with_the_fleet_up_to_a_bound():
    seconds = [limits.decision_budget(clusters).seconds for clusters in (0, 100, 300, 10**6)]
    assert seconds == [0.1, 0.1, 0.3, 1]


def test_an_instance_lives_until_it_traps_and_is_then_replaced(load):
    counter = load(from_wat(TRAPS_ON_LONG_NAMES))
    assert [verdicts(counter, fleet(a={}))["a"] for _ in range(2)] == [1, 2]
    assert "trapped" in failure_of(counter, fleet(long={}))
    assert verdicts(counter, fleet(a={})) == {"a": 1}


@pytest.mark.parametrize("abi", ["native", "kube-scheduler"])
@pytest.mark.parametrize("fault", ["traps", "sleeps"])
def test_a_replaced_instance_gives_its_memory_back(load, abi, fault):
    guest = load(misbehaving(fault, abi))
    first = weakref.ref(guest._instance._store)
    failure_of(guest)
    failure_of(guest)
    gc.collect()
    assert first() is None


def test_a_guest_that_keeps_failing_is_backed_off_for_longer_and_longer(load, clock):
    guest, tried_at = load(misbehaving("traps")), []
    for tenth in range(1000):
        clock.now = 1000 + tenth / 10
        failure = failure_of(guest)
        assert "trapped" in failure
        if "backing off" not in failure:
            tried_at.append(tenth / 10)
    gaps = [later - earlier for earlier, later in pairwise(tried_at)]
    assert max(gaps[:2]) < 0.2 < gaps[2] < gaps[3] < gaps[4] < gaps[5]
    assert 11 < gaps[-1] < 15.2


def test_a_successful_decision_resets_the_count_of_faults(load, clock):
    guest = load(from_wat(TRAPS_ON_LONG_NAMES))
    for _ in range(5):
        assert "backing off" not in failure_of(guest, fleet(long={})) + failure_of(
            guest, fleet(long={})
        )
        assert failure_of(guest) == ""


@pytest.mark.parametrize(
    ("abi", "hook"),
    [
        *product(["native", "kube-scheduler"], ["unreserve", "pre_bind", "post_bind"]),
        ("native", "queue_sort"),
    ],
)
def test_a_hook_outside_the_decision_that_keeps_failing_is_backed_off_alone(load, clock, abi, hook):
    if abi == "native":  # its `reserve` succeeds
        hooks = struct.pack("<5I", 16, 9, 8, Hook.RESERVE, Hook[hook.upper()])
        module = f"""(data (i32.const 8) "{guests.escaped(hooks)}")
          (func (export "dispatcher_abi_version") (result i32) (i32.const 1))
          (func (export "dispatcher_buffer") (param i32) (result i32) (i32.const 64))
          (func (export "dispatcher_call") (result i32)
            (if (i32.gt_u (i32.load (i32.const 64)) (i32.const {Hook.RESERVE})) (then unreachable))
            (select (i32.const 0) (i32.const 8) (i32.load (i32.const 64))))"""
    else:
        result = "(result i32)" if hook == "pre_bind" else ""
        module = f"""(func (export "reserve") (result i32) (i32.const 0))
          (func (export "{hook.replace("_", "")}") {result} unreachable)"""
    guest = load(from_wat(f'(module (memory (export "memory") 1) {module})'))
    snapshot, causes = fleet(a={}), []
    for _ in range(5):
        arguments = CycleState(snapshot), job(), snapshot.cluster(job(), "a")
        assert guest.reserve(*arguments) is None
        with pytest.raises(PluginError) as failure:
            guest.queue_sort(job()) if hook == "queue_sort" else getattr(guest, hook)(*arguments)
        causes.append(str(failure.value).split()[0])
    assert causes == ["trapped"] * 3 + ["backing"] * 2


def test_a_backed_off_guest_is_not_run(load, clock, monkeypatch):
    guest = load(misbehaving("traps"))
    for _ in range(plugin.FAULTS_BEFORE_BACKOFF):
        failure_of(guest)
    monkeypatch.delattr(Instance, "call")
    assert failure_of(guest).startswith(
        f"{NAME} failed: backing off, because it repeatedly trapped"
    )


def test_with_failure_policy_ignore_the_other_plugins_decide(factory):
    args = {
        "Broken": {"guestPath": str(misbehaving("traps")), "failurePolicy": "Ignore"},
        "Cost": {"guestURL": "builtin://cost"},
    }
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": name} for name in args]}},
        "pluginConfig": [{"name": name, "args": each} for name, each in args.items()],
    }
    settings = PlacementSettings(profiles=[profile])
    (handle,) = build_handles(settings, PluginRegistry(factories=[factory]))
    ranking = handle.rank(CycleState(fleet(dear={"price": "2"}, cheap={"price": "1"})), job())
    assert ranking.candidates[0].name == "cheap"
    assert "trapped" in ranking.ignored["Broken"]


def test_a_guest_that_loops_at_start_is_refused(load, monkeypatch):
    monkeypatch.setattr(limits, "START", Budget(10_000, 1))
    for start in ("(start $spin)", '(export "_start" (func $spin))'):
        module = from_wat(f"""(module (memory (export "memory") 1) {start}
          (func $spin (loop $again (br $again))) (func (export "unreserve")))""")
        with pytest.raises(PluginError, match="at start it ran out of fuel"):
            load(module)


@pytest.mark.parametrize("greed", ["(memory $m 2049)", "(memory $m 1) (table 100001 funcref)"])
def test_a_guest_that_starts_out_too_large_is_refused(load, greed):
    module = from_wat(f'(module {greed} (export "memory" (memory $m)) (func (export "unreserve")))')
    with pytest.raises(PluginError, match=r"at start it .*exceeds .* limits"):
        load(module)


@pytest.mark.parametrize(("more", "refused"), [(99_999, 0), (100_000, 1)])
def test_a_table_cannot_grow_past_its_limit(load, more, refused):
    grown = f"(table.grow $table (ref.null func) (i32.const {more}))"
    guest = load(scoring(f"(i32.eq {grown} (i32.const -1))"))
    assert verdicts(guest, fleet(a={})) == {"a": refused}


@pytest.mark.parametrize(
    ("function", "parameters"),
    [("fd_prestat_get", 2), ("fd_read", 4), ("path_create_directory", 3), ("sock_accept", 3)],
)
def test_there_are_no_files_or_sockets(load, function, parameters):
    imports = f'(import {WASI} "{function}" (func $f (param {"i32 " * parameters}) (result i32)))'
    guest = load(scoring(f"(call $f {'(i32.const 3)' * parameters})", imports))
    assert verdicts(guest, fleet(a={})) == {"a": 8}  # EBADF


def test_there_is_no_environment(load):
    imports = f'(import {WASI} "environ_sizes_get" (func $f (param i32 i32) (result i32)))'
    count = """(block (result i32) (i32.store (i32.const 0) (i32.const 99))
      (drop (call $f (i32.const 0) (i32.const 4))) (i32.load (i32.const 0)))"""
    assert verdicts(load(scoring(count, imports)), fleet(a={})) == {"a": 0}


@pytest.mark.parametrize(("pointer", "fits"), [(65535, True), (65536, False), (-1, False)])
def test_the_host_writes_up_to_the_last_byte_of_memory_and_no_further(load, pointer, fits):
    imports = '(import "k8s.io/scheduler" "currentNodeName" (func $f (param i32 i32) (result i32)))'
    guest = load(scoring(f"(call $f (i32.const {pointer}) (i32.const 64))", imports))
    assert ("pointed outside its memory" not in failure_of(guest)) == fits


def test_a_flood_of_log_lines_is_cut_off(load):
    imports = '(import "dispatcher" "log" (func $log (param i32 i32 i32)))'
    line = "(call $log (i32.const 2) (i32.const 0) (i32.const 8))"
    guest = load(guests.native_guest(line * 150, imports=imports))
    with capture_logs() as lines:
        failure_of(guest)
    assert sum("text" in each for each in lines) == limits.LOG_LINES


def test_a_reason_becomes_one_short_printable_line(load):
    status = struct.pack("<II", 2, 0) + b"\x1b[31mred\n\xff" + b"x" * 5000
    guest = load(guests.native_guest("", answer=struct.pack("<II", 10, len(status)) + status))
    reason = verdicts(guest, fleet(a={}))["a"]
    assert reason.startswith("\\x1b[31mred\\n\ufffdxx")
    assert len(reason) <= limits.TEXT_CHARACTERS
