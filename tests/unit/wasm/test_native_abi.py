"""The native ABI as bytes. The numbers are spelled out, since built guests depend on them."""

import json
import re
import struct

import pytest

from dispatcher.kueue import api
from dispatcher.placement import ClusterFacts, CycleState, PluginError, Point
from dispatcher.wasm.instance import Instance
from dispatcher.wasm.native import channel
from tests.support import guests, release
from tests.support.guests import SHIPPED_COST, native_guest
from tests.support.placing import NAME, fleet, give_quota, handle_of, job, rank, verdicts

JOB, CLUSTER, CANDIDATES, SCORES, REFUSAL, VERDICTS, STATUS, CHOSEN = 3, 4, 5, 6, 7, 8, 10, 11
WAITED, SORT_KEY = 14, 15
PRE_FILTER, FILTER, PRE_SCORE, SCORE, QUEUE_SORT = 1, 2, 4, 5, 12
SPECIFICATION = (guests.ROOT / "docs/wasm-abi.md").read_text()


def u32s(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def section(tag, payload):
    return u32s(tag, len(payload)) + payload


class Requests(list):
    """Each as its hook and its sections."""

    def take(self, tag):
        payloads = [payload for _, sections in self for found, payload in sections if found == tag]
        self.clear()
        return payloads


@pytest.fixture
def requests(monkeypatch):
    sent, write = Requests(), Instance.write

    def record(guest, pointer, data):
        write(guest, pointer, data)
        (hook, length), body, sections = struct.unpack_from("<II", data), data[8:], []
        assert length == len(body)
        while body:
            tag, length = struct.unpack_from("<II", body)
            sections.append((tag, body[8 : 8 + length]))
            body = body[8 + length :]
        sent.append((hook, sections))

    monkeypatch.setattr(Instance, "write", record)
    return sent


def names_in(payloads):
    return [json.loads(each[4:])["name"] for each in payloads]


def test_a_decision_is_one_call_for_each_hook_with_the_job_sent_once(load, requests):
    cost = load(SHIPPED_COST)
    verdicts(cost, fleet(**{f"c{n}": {"price": "1"} for n in range(100)}))
    assert [hook for hook, _ in requests] == [0, FILTER, PRE_SCORE, SCORE]
    assert len(requests.take(JOB)) == 1


def test_the_wait_is_sent_in_each_cycle_of_an_unchanged_job(load, requests):
    handle, same_job = handle_of({NAME: load(SHIPPED_COST)}), job()
    for waited in (0, 1.5, 90):
        handle.rank(CycleState(fleet(a={}), waited=waited), same_job)
    assert [struct.unpack("<q", each)[0] for each in requests.take(WAITED)] == [0, 1500, 90000]


def test_queue_sort_is_one_call_with_the_job_and_no_cluster(load, requests):
    answer = section(SORT_KEY, struct.pack("<q", -(2**40)))
    guest = load(native_guest("", hook=QUEUE_SORT, answer=answer))
    assert guest.extension_points() == {Point.QUEUE_SORT}
    assert guest.queue_sort(job(created="1970-01-01T00:00:02Z", time_limit=1.5, turn=3)) == -(2**40)
    _, (hook, sections) = requests
    sent = dict(sections)
    document = json.loads(sent.pop(JOB))
    assert (hook, sent) == (QUEUE_SORT, {WAITED: bytes(8), CANDIDATES: b""})
    assert [document[key] for key in ("createdAt", "timeLimit", "turn")] == [2000, 1500, 3]


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (b"", "0 sort keys for one job"),
        (section(SORT_KEY, bytes(16)), "2 sort keys for one job"),
        (section(SORT_KEY, bytes(4)), "a malformed SORT_KEY section"),
        (section(STATUS, u32s(5, 0)) + section(SORT_KEY, bytes(8)), "status SKIP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_sort_key_is_explained(load, answer, problem):
    with pytest.raises(PluginError, match=problem):
        load(native_guest("", hook=QUEUE_SORT, answer=answer)).queue_sort(job())


def test_the_time_in_a_refusal_says_when_to_ask_again(load):
    refusals = [section(REFUSAL, u32s(*each) + b"no") for each in ((2, 1500), (2, 0), (3, 1500))]
    guest = load(native_guest("", answer=b"".join(refusals) + section(VERDICTS, u32s(1, 2, 3))))
    refused = rank(guest, fleet(a={}, b={}, c={})).refusals
    assert {name: each.retry_after for name, each in refused.items()} == {"a": 1.5, "b": 0, "c": 0}


def test_the_last_releases_guest_works_and_leaves_the_order_alone(load, tmp_path):
    module = tmp_path / "cost.wasm"
    module.write_bytes(release.git("show", f"{release.COMMIT}:dispatcher/wasm/builtin/cost.wasm"))
    cost = load(module, guestConfig={"maxPrice": 2})
    clusters = fleet(a={"price": "1"}, b={"price": "2"}, c={"price": "3"})
    limited = job(created="2026-01-02T03:04:05Z", time_limit=60, turn=1)
    assert verdicts(cost, clusters, limited) == {"a": 100, "b": 50, "c": "costs more than maxPrice"}
    assert Point.QUEUE_SORT not in cost.extension_points()


def test_only_changed_clusters_are_sent_again(load, requests):
    cost, clusters = load(SHIPPED_COST), fleet(a={"price": "1"}, b={"price": "2"})
    verdicts(cost, clusters)
    assert names_in(requests.take(CLUSTER)) == ["a", "b"]
    verdicts(cost, clusters)
    assert requests.take(CLUSTER) == []
    clusters.worker("b").set_facts(ClusterFacts(labels={"price": "0.5"}))
    assert verdicts(cost, clusters) == {"a": 50, "b": 100}
    assert names_in(requests.take(CLUSTER)) == ["b"]


def test_jobs_of_different_queues_do_not_displace_each_others_views(load, requests):
    cost, clusters = load(SHIPPED_COST), fleet(a={})
    queues = [{"metadata": {"name": name}, "spec": {}} for name in ("x", "y")]
    routes = [
        {"metadata": {"name": name, "namespace": "team"}, "spec": {"clusterQueue": name}}
        for name in ("x", "y")
    ]
    clusters.worker("a").set_objects(api.CLUSTER_QUEUES, queues)
    clusters.worker("a").set_objects(api.LOCAL_QUEUES, routes)
    for queue in "xyxy":
        verdicts(cost, clusters, job(queue=queue))
    assert [json.loads(each[4:])["queue"]["name"] for each in requests.take(CLUSTER)] == ["x", "y"]


def test_slots_are_reused_when_clusters_come_and_go(load, requests, monkeypatch):
    monkeypatch.setattr(channel, "_MAX_SLOTS", 4)
    cost = load(SHIPPED_COST)
    for n in range(1, 20):
        clusters = fleet(**{"steady": {"price": "100"}, f"c{n}": {"price": str(n)}})
        assert verdicts(cost, clusters) == {"steady": n, f"c{n}": 100}
    assert max(struct.unpack_from("<I", each)[0] for each in requests.take(CLUSTER)) <= 5


def test_amounts_fit_64_bits_and_kubectls_copy_of_the_manifest_is_withheld(load, requests):
    spec = {"containers": [{"resources": {"requests": {"memory": "9E"}}}]}
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "{}", "kept": ""}
    huge = job(spec=spec, annotations=annotations, time_limit=2**63 - 1)
    verdicts(load(SHIPPED_COST), fleet(a={}), huge)
    document = json.loads(*requests.take(JOB))
    assert document["timeLimit"] == 2**63 - 1
    assert (document["requests"], document["annotations"]) == ({"memory": 2**63 - 1}, {"kept": ""})


def keys_of(value):
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each)}
    return set(value).union(*map(keys_of, value.values())) if isinstance(value, dict) else set()


def test_the_specification_shows_every_key_that_is_sent(load, requests):
    clusters = fleet(a={})
    give_quota(clusters.worker("a"))
    verdicts(load(SHIPPED_COST), clusters)
    sections = dict(requests[1][1])
    sent = keys_of([json.loads(sections[JOB]), json.loads(sections[CLUSTER][4:])])
    shown = [
        json.loads(each) for each in re.findall(r"```json\n(.*?)```", SPECIFICATION, re.DOTALL)
    ]
    assert sent <= keys_of(shown)


def test_the_specifications_guest_works(load):
    (text,) = re.findall(r"```wat\n(.*?)```", SPECIFICATION, re.DOTALL)
    assert verdicts(load(guests.from_wat(text)), fleet(a={}, b={})) == {
        "a": "closed",
        "b": "closed",
    }


def test_unknown_sections_in_an_answer_are_skipped(load):
    answer = section(999, b"new") + section(REFUSAL, u32s(2, 0) + b"no")
    guest = load(native_guest("", answer=answer + section(VERDICTS, u32s(0, 1))))
    assert verdicts(guest, fleet(a={}, b={})) == {"a": None, "b": "no"}


@pytest.mark.parametrize(
    ("hook", "answer", "problem"),
    [
        (FILTER, b"\1\2\3", "a section that is cut short"),
        (FILTER, u32s(VERDICTS, 2**32 - 1, 0), "a section that is cut short"),
        (FILTER, section(VERDICTS, u32s(0, 0)), "2 verdicts for 1 clusters"),
        (FILTER, section(VERDICTS, b"\0"), "a malformed VERDICTS section"),
        (FILTER, section(VERDICTS, u32s(1)), "a verdict that has no refusal"),
        (FILTER, section(STATUS, b"\2"), "a status that is cut short"),
        (FILTER, section(STATUS, u32s(6, 0)), "the unknown status code 6"),
        (FILTER, bytes(8 * 8193), "more than 8192 sections"),
        (PRE_FILTER, section(CHOSEN, u32s(1)), "chose a cluster that is not a candidate"),
        (SCORE, section(SCORES, struct.pack("<q", 101)), "not a whole number from 0 to 100"),
        (SCORE, section(STATUS, u32s(5, 0)), "status SKIP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_response_is_explained(load, hook, answer, problem):
    failure = rank(load(native_guest("", hook=hook, answer=answer)), fleet(a={})).failure
    assert failure.startswith(f"{NAME} failed: ")
    assert problem in failure


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("(return (i32.const -2))", "pointed outside its memory"),
        ("(i32.store (i32.const 2048) (i32.const -1))", "pointed outside its memory"),
        (
            "(drop (memory.grow (i32.const 40))) (i32.store (i32.const 2048) (i32.const 2000000))",
            "sent 2000000 bytes, over the limit",
        ),
    ],
)
def test_an_answer_must_lie_within_memory_and_the_limit(load, body, problem):
    assert problem in rank(load(native_guest(body)), fleet(a={})).failure
