"""What guests of the kube-scheduler ABI are shown, and how their results are read."""

import json

import pytest
from structlog.testing import capture_logs

from dispatcher.kueue import names
from dispatcher.placement import (
    ClusterFacts,
    CycleState,
    PluginError,
    PostFilterResult,
    Status,
    WaitingJobs,
)
from dispatcher.wasm.instance import Instance
from tests.support.guests import escaped, from_wat
from tests.support.placing import NAME, fleet, give_quota, handle_of, job, rank, verdicts

BUFFER = "(i32.const 4096) (i32.const 8192)"
OK = "(i32.const 0)"
_RESULTS = {"score": "i64", "postfilter": "i64", "permit": "i64"}


def guest(text="", /, **hooks):
    """`text` lies at address 0, and `TEXT` in a hook stands for its pointer and length."""
    getters = ["get_config", "currentPod", "currentNodeName", "filteredNodeList"]
    getters += ["nodeToStatusMap", "nodeScoreList"]
    results = ["status_reason", "node_names", "nominated_node_name", "normalized_score_list"]
    two, four = "(param i32 i32)", "(param i32 i32 i32 i32)"
    imports = [
        *(("scheduler", name, f"{two} (result i32)") for name in getters),
        *(("scheduler", f"result.{name}", two) for name in results),
        ("scheduler", "nodeImageStates", f"{four} (result i32)"),
        ("scheduler", "handle.reject_waiting_pod", four),
        ("scheduler", "handle.get_waiting_pod", four),
        ("api", "node", f"{four} (result i32)"),
        ("api", "nodeList", f"{two} (result i32)"),
        ("klog", "logs", "(param i32 i32 i32 i32 i32)"),
    ]
    fields = [f'(import "k8s.io/{m}" "{name}" (func ${name} {kind}))' for m, name, kind in imports]
    for name, body in hooks.items():
        nothing = name in ("_start", "unreserve", "postbind")
        result = "" if nothing else f"(result {_RESULTS.get(name, 'i32')})"
        body = body.replace("TEXT", f"(i32.const 0) (i32.const {len(text.encode())})")
        fields.append(f'(func (export "{name}") {result} {body})')
    return from_wat(f"""(module {" ".join(fields)} (memory (export "memory") 1)
      (global $n (mut i64) (i64.const 0)) (data (i32.const 0) "{escaped(text.encode())}"))""")


def fetch(getter, argument=""):
    return f"(drop (call ${getter} {argument} {BUFFER}))"


def pair(high, low):
    return f"(i64.const {high << 32 | low})"


@pytest.fixture
def shown(monkeypatch):
    """All that the host writes into a guest's memory."""
    values, write = [], Instance.write
    monkeypatch.setattr(Instance, "write", lambda g, p, v: (write(g, p, v), values.append(v)))
    return values


def read_varint(data):
    size = next(n for n, byte in enumerate(data) if byte < 0x80) + 1
    return sum((byte & 0x7F) << 7 * n for n, byte in enumerate(data[:size])), data[size:]


def at(message, number, *path):
    """Every value at a path of protobuf field numbers."""
    found = []
    while message:
        key, message = read_varint(message)
        value, message = read_varint(message)
        if key & 7 == 2:
            value, message = message[:value], message[value:]
        if key >> 3 == number:
            found += at(value, *path) if path else [value]
    return found


def test_the_first_pod_set_is_shown_as_a_pod_named_after_the_job(load, shown):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}]}
    node_affinity = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 7, "preference": term}],
    }
    spec = {
        "containers": [{"image": "x" * 200, "resources": {"requests": {"cpu": 2}}}, {}],
        "nodeSelector": {"disk": "ssd"},
        "affinity": {"nodeAffinity": node_affinity},
        "tolerations": [{"key": "gpu", "operator": "Exists", "tolerationSeconds": 300}],
    }
    the_job = job(spec=spec, labels={"team": "ml"}, priority=-1)
    verdicts(load(guest(filter=fetch("currentPod") + OK)), fleet(a={}), the_job)

    (pod,) = shown
    assert [at(pod, 1, n) for n in (1, 3, 5)] == [[b"train"], [b"team"], [b"uid-train"]]
    assert at(pod, 1, 11, 2) + at(pod, 2, 7, 2) == [b"ml", b"ssd"]
    assert at(pod, 2, 2, 2) == [b"x" * 200, b""]
    assert at(pod, 2, 2, 8, 2, 2, 1) == [b"2"]
    assert at(pod, 2, 18, 1, 1, 1, 1, 3) == at(pod, 2, 18, 1, 2, 2, 1, 3) == [b"a", b"b"]
    assert at(pod, 2, 18, 1, 2, 1) == [7]
    assert at(pod, 2, 22, 2) + at(pod, 2, 22, 5) == [b"Exists", 300]
    assert at(pod, 2, 25) == [2**64 - 1]


def test_a_limit_stands_in_for_a_missing_request_as_in_a_real_pod(load, shown):
    resources = {"requests": {"cpu": 1}, "limits": {"cpu": 2, "nvidia.com/gpu": 4}}
    the_job = job(spec={"containers": [{"resources": resources}]})
    verdicts(load(guest(filter=fetch("currentPod") + OK)), fleet(a={}), the_job)

    requests = {at(each, 1)[0]: at(each, 2, 1)[0] for each in at(shown[0], 2, 2, 8, 2)}
    assert requests == {b"cpu": b"1", b"nvidia.com/gpu": b"4"}


def test_a_cluster_is_shown_as_a_node(load, shown):
    clusters = fleet(a={})
    annotations = {names.TAINTS: "old:NoSchedule", f"{names.PREFIX}/images": "i:v1=1Ki, bad"}
    clusters.worker("b").set_facts(ClusterFacts(labels={"k": "v"}, annotations=annotations))
    give_quota(clusters.worker("b"), cpu=8, used="500m")
    body = fetch("node", "TEXT") + fetch("nodeList") + fetch("nodeImageStates", "TEXT") + OK
    verdicts(load(guest("b", prefilter=body)), clusters)

    node, listing, images = shown
    assert at(node, 1, 1) + at(node, 1, 11, 2) == [b"b", b"v"]
    assert at(node, 2, 5, 1) + at(node, 2, 5, 3) == [b"old", b"NoSchedule"]
    assert at(node, 3, 1, 2, 1) + at(node, 3, 2, 2, 1) == [b"8", b"7500m"]
    assert at(node, 3, 4, 2) + at(node, 3, 8, 1) + at(node, 3, 8, 2) == [b"True", b"i:v1", 1024]
    assert at(listing, 2, 1, 1) == [b"a", b"b"]
    assert json.loads(images) == {"i:v1": {"Size": 1024, "NumNodes": 1}}


def test_an_unknown_node_is_empty(load, shown):
    body = fetch("node", "TEXT") + fetch("nodeImageStates", "TEXT") + OK
    verdicts(load(guest("elsewhere", filter=body)), fleet(a={}))
    assert shown == [b"null"]


def test_a_getter_tells_the_length_of_what_does_not_fit_and_writes_nothing(load, shown):
    length = "(i64.extend_i32_u (call $currentNodeName (i32.const 0) (i32.const 3)))"
    plugin = load(guest(score=f"(i64.shl {length} (i64.const 32))"))
    assert verdicts(plugin, fleet(abc={}, abcd={})) == {"abc": 3, "abcd": 4}
    assert shown == [b"abc"]


def test_the_configuration_is_given_at_start_as_text_or_json(load, shown):
    for config in (" as is ", {"reverse": True}):
        load(guest(_start=fetch("get_config"), filter=OK), guestConfig=config)
    assert shown == [b" as is ", b'{"reverse":true}']


@pytest.mark.parametrize("code", [0, 1])
def test_start_may_end_with_a_successful_exit(load, code):
    module = from_wat(f"""(module
      (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
      (memory (export "memory") 1) (func (export "filter") (result i32) (i32.const 2))
      (func (export "_start") (call $exit (i32.const {code})) unreachable))""")
    if code:
        with pytest.raises(PluginError, match="at start it exited with code 1"):
            load(module)
    else:
        assert verdicts(load(module), fleet(a={})) == {"a": "refused"}


def test_a_reason_lasts_for_one_call(load):
    long_name = f"(i32.gt_u (call $currentNodeName {BUFFER}) (i32.const 1))"
    body = f"(if {long_name} (then (call $result.status_reason TEXT))) (i32.const 2)"
    plugin = load(guest("too long", filter=body))
    assert verdicts(plugin, fleet(long={}, a={})) == {"long": "too long", "a": "refused"}


def test_prefilter_narrows_or_skips(load):
    narrow = load(guest("b\0\0c\0", prefilter=f"(call $result.node_names TEXT) {OK}"))
    assert [each.name for each in rank(narrow, fleet(a={}, b={})).candidates] == ["b"]
    skip = load(guest(prefilter="(i32.const 5)", filter="(i32.const 2)"))
    assert verdicts(skip, fleet(a={})) == {"a": None}


COUNTS_PREFILTERS = {
    "prefilter": f"(global.set $n (i64.add (global.get $n) (i64.const 1))) {OK}",
    "score": "(i64.shl (global.get $n) (i64.const 32))",
}


def test_prefilter_clears_the_guests_cache_once_for_each_job_even_if_it_is_not_enabled(load):
    plugin, clusters = load(guest(**COUNTS_PREFILTERS)), fleet(a={}, b={})
    assert verdicts(plugin, clusters) == {"a": 1, "b": 1}
    assert plugin.score_all(CycleState(clusters), job(), clusters.clusters(job())) == [2, 2]


def test_prefilter_can_be_made_to_run_before_each_score(load):
    plugin = load(guest(**COUNTS_PREFILTERS), preFilterBeforeEachScore=True)
    assert verdicts(plugin, fleet(a={}, b={})) == {"a": 2, "b": 3}


def normalizing(answer):
    normalize = f"{fetch('nodeScoreList')} (call $result.normalized_score_list TEXT) {OK}"
    prescore = fetch("filteredNodeList") + OK
    return guest(answer, prescore=prescore, score=pair(-7, 0), normalizescore=normalize)


def test_signed_scores_are_normalized(load, shown):
    assert verdicts(load(normalizing('{"b":2,"a":1}')), fleet(a={}, b={})) == {"a": 1, "b": 2}
    assert list(map(json.loads, shown)) == [["a", "b"], {"a": -7, "b": -7}]


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ("", "scored a -7"),
        ("{}", "scored a -7"),
        ("{", "not JSON"),
        ("[1]", "not one for each node"),
        ('{"z":1}', "not one for each node"),
        ('{"a":true}', "not integers"),
    ],
)
def test_empty_normalized_scores_keep_the_old_and_others_must_match(load, answer, problem):
    assert problem in rank(load(normalizing(answer)), fleet(a={})).failure


def test_a_status_from_score_fails_the_cycle(load):
    plugin = load(guest("no idea", score=f"(call $result.status_reason TEXT) {pair(50, 1)}"))
    assert rank(plugin, fleet(a={})).failure == f"{NAME} failed: no idea"


@pytest.mark.parametrize(
    ("mode", "answer"), [(1, PostFilterResult("a")), (0, Status.unschedulable(""))]
)
def test_postfilter_counts_only_if_it_nominates(load, shown, mode, answer):
    body = f"{fetch('nodeToStatusMap')} (call $result.nominated_node_name TEXT) {pair(mode, 0)}"
    plugin = load(guest("a", filter=OK, postfilter=body))
    refusals = {"a": Status.unresolvable("no")}
    assert plugin.post_filter(CycleState(fleet(a={})), job(), refusals) == answer
    assert shown == [b'{"a":3}']


def test_the_binding_hooks_are_told_the_node(load, shown):
    name = fetch("currentNodeName")
    hooks = {"reserve": name + OK, "prebind": f"{name} (i32.const 2)"}
    handle = handle_of({NAME: load(guest(**hooks, unreserve=name, postbind=name))})
    state = CycleState(fleet(a={}, b={}, c={}, d={}))
    assert handle.reserve(state, job(), "a") is None
    handle.unreserve(state, job(), "b")
    refusal = handle.pre_bind(state, job(), "c")
    assert Status(refusal.code, refusal.reason) == Status.unschedulable(f"{NAME}: refused")
    handle.post_bind(state, job(), "d")
    assert shown == [b"a", b"b", b"c", b"d"]


def test_permit_waits_and_may_see_and_reject_a_waiting_pod(load, shown):
    calls = (f"(call $handle.{verb}_waiting_pod TEXT {BUFFER})" for verb in ("get", "reject"))
    plugin = load(guest("uid-first", permit=f"{''.join(calls)} {pair(4, 2**31)}"))
    handle, waiting, clusters = handle_of({NAME: plugin}), WaitingJobs(), fleet(a={})

    waits = handle.permit(CycleState(clusters, waiting), job("first"), "a")
    assert waits[NAME].timeout == 2**31 / 1000
    waiting.hold(job("first"), waits, now=0)
    handle.permit(CycleState(clusters, waiting), job("second"), "a")

    no_pod, not_rejected, pod, rejected = shown
    assert (no_pod, not_rejected, rejected) == (bytes(8), bytes(8), b"\1" + bytes(7))
    assert at(pod, 1, 1) == [b"first"]
    assert "rejected" in waiting.get("uid-first").refusal(now=0).reason


def test_the_time_in_permits_refusal_is_ignored_as_in_kube_scheduler(load):
    handle = handle_of({NAME: load(guest(permit=pair(2, 60_000)))})
    refusal = handle.permit(CycleState(fleet(a={})), job(), "a")
    assert (refusal.is_temporary, refusal.retry_after) == (True, 0)


def test_structured_logs_keep_their_values_apart_from_ours(load):
    def log(severity):
        return f"(call $logs (i32.const {severity}) (i32.const 0) (i32.const 4) TEXT)"

    plugin = load(guest("plugin\0forged\0", filter=log(0) + log(1) + OK), logSeverity=1)
    with capture_logs() as lines:
        verdicts(plugin, fleet(a={}))
    assert [(each["plugin"], each["text"], each["values"]) for each in lines] == [
        (NAME, "plug", {"plugin": "forged"})
    ]
