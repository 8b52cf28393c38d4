"""A job goes where the objects that it needs are, and few workers are asked for them."""

from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

import pytest

from dispatcher.kube.needs import MAX_NEEDS, Need, Presence
from dispatcher.kueue import names
from dispatcher.placement import Prospect, Request
from dispatcher.placement.cache import need_cache
from tests.unit.placement.driver import ADMITTED, FULL, PENDING, ROOMY, Driver
from tests.unit.placement.objects import cluster_queue, job

DATA = Need.of("PersistentVolumeClaim", "team", "data")
LARGE = cluster_queue(cpu=4000)
CORDON = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
TIERS = {
    "plugins": {"multiPoint": {"enabled": [{"name": "Tiers"}]}},
    "pluginConfig": [
        {"name": "Tiers", "args": {"tiers": [{"selector": "site=home"}, {"after": "1h"}]}}
    ],
}


def needing(*needs, name="job", **details):
    return replace(job(name, **details), needs=needs or (DATA,))


def own_config(name, **details):
    return needing(Need.of("ConfigMap", "team", name), name=name, **details)


def many(count, queue=ROOMY):
    return {f"w{number:03}": queue for number in range(count)}


class Fleet(Driver):
    """`says` has each worker's answer for every need. One that says None hangs."""

    def __init__(self, queues, default=Presence.MISSING, profile=(), **says):
        self.says = dict.fromkeys(queues, default) | says
        self.asked, self.in_flight, self.ever_nominated = [], [], set()
        super().__init__(queues, look_up_need=self._note, **dict(profile))

    def _note(self, lookup):
        self.asked.append(lookup)
        self.in_flight.append(lookup)

    def drain(self):
        """Every cycle that is due runs before the next answers come."""
        while True:
            proposal = self.scheduler.next_proposal(self.now)
            self.ever_nominated.update(proposal.nominations if proposal else ())
            if proposal or self.scheduler.next_due() == 0:
                continue
            if not (answered := [each for each in self.in_flight if self.says[each.cluster]]):
                return
            for lookup in answered:
                self.put(lookup, self.says[lookup.cluster])

    def put(self, lookup, presence):
        self.in_flight.remove(lookup)
        self.scheduler.need_cache.put(lookup, presence, self.now)

    def time_out(self):
        for lookup in list(self.in_flight):
            self.put(lookup, Presence.UNKNOWN)
        self.drain()

    def submit_all(self, jobs):
        for each in jobs:
            self.enqueue(each)
        self.drain()
        return Counter(cluster for each in jobs for cluster in self.nominations(each.name))

    def has_proposal(self, name="job"):
        return self.scheduler.proposal_for(self.requests[name].job.key) is not None

    @property
    def workers_asked(self):
        return {each.cluster for each in self.asked}


@pytest.mark.parametrize("grow_only", [False, True])
@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
def test_only_a_worker_that_has_it_is_ever_nominated(strategy, grow_only):
    fleet = Fleet(many(30), profile={"strategy": strategy}, w025=Presence.PRESENT)
    assert fleet.submit(needing(), grow_only=grow_only) == ("w025",)
    assert fleet.ever_nominated == {"w025"}
    assert fleet.used("w000") == 0


def test_a_job_without_needs_asks_nothing_and_sets_no_timer():
    fleet = Fleet(many(3))
    assert fleet.submit() == ("w000",)
    fleet.bound("w000")
    fleet.wait(3600)
    assert (fleet.asked, fleet.scheduler.next_due()) == ([], None)


def test_jobs_with_their_own_objects_each_ask_one_worker_and_are_spread_as_others_are():
    fleet = Fleet(many(50), Presence.PRESENT)
    placed = fleet.submit_all([own_config(f"job{n}") for n in range(100)])
    assert placed == dict.fromkeys(fleet.clusters, 2)
    assert len(fleet.asked) == 100


def test_jobs_that_share_a_volume_ask_each_worker_once():
    fleet = Fleet(many(5, LARGE), w003=Presence.PRESENT)
    assert fleet.submit_all([needing(name=f"job{n}") for n in range(300)]) == {"w003": 300}
    assert len(fleet.asked) == 5


def test_a_few_more_workers_are_asked_for_each_that_lacks_it():
    fleet = Fleet(many(100), Presence.PRESENT, w000=Presence.MISSING)
    assert fleet.submit(needing()) == ("w001",)
    assert len(fleet.asked) == 1 + need_cache.WIDENING


def test_the_record_has_the_scores_that_chose_the_worker():
    with_need, plain = Fleet(many(2), Presence.PRESENT), Fleet(many(2))
    with_need.submit(needing(cpu=4))
    plain.submit(job(cpu=4))
    assert with_need.record() == plain.record()


def test_a_job_keeps_its_room_while_it_awaits_the_answer_and_delays_no_other():
    fleet = Fleet({"a": ROOMY, "b": ROOMY}, a=None)
    fleet.enqueue(needing(cpu=4))
    fleet.drain()
    assert not fleet.has_proposal()
    assert fleet.submit(job("later", cpu=4)) == ("b",)

    fleet.says["a"] = Presence.PRESENT
    fleet.drain()
    assert fleet.nominations() == ("a",)


def test_news_of_a_mirror_does_not_publish_a_worker_that_has_yet_to_answer():
    fleet = Fleet({"a": FULL, "b": FULL}, Presence.PRESENT)
    assert fleet.submit(needing()) == ("a",)
    fleet.wait(need_cache.FRESH_FOR + 1)
    fleet.says["b"] = None
    fleet.set_queue("b", ROOMY)
    assert "b" not in fleet.report(PENDING)


def test_an_old_answer_is_not_trusted():
    fleet = Fleet({"a": LARGE, "b": ROOMY}, Presence.PRESENT)
    preferring = {"annotations": {names.PREFERRED_CLUSTERS: "a"}}
    assert fleet.submit(needing(**preferring)) == ("a",)
    fleet.wait(need_cache.FRESH_FOR + 1)
    fleet.says["a"] = Presence.MISSING
    assert fleet.submit(needing(name="later", **preferring)) == ("b",)
    assert fleet.nominations() == ("b",), "a job that has yet to start follows the news"


def test_a_job_whose_volume_is_nowhere_names_it_gives_quota_back_and_returns_for_it():
    fleet = Fleet({"a": ROOMY, "b": FULL})
    assert fleet.submit(needing()) == ()
    assert fleet.message().startswith(
        "No eligible cluster: lacks PersistentVolumeClaim team/data (2 clusters: a, b). "
        "Create PersistentVolumeClaim team/data on a worker."
    )
    fleet.wait(30)
    assert fleet.prospect() is Prospect.NOWHERE
    fleet.evict()
    fleet.says["a"] = Presence.UNKNOWN
    fleet.wait(600)
    assert fleet.prospect() is Prospect.NOWHERE, "a lost answer is no sign that it has appeared"

    fleet.says["b"] = Presence.PRESENT
    fleet.wait(need_cache.RECHECK_AFTER)
    assert fleet.message() == '"b" may now be able to take the job'


def test_a_new_leader_asks_before_it_brings_a_job_back():
    fleet = Fleet(many(20))
    fleet.requests["job"] = Request(job=needing(), clusters=fleet.clusters)
    fleet.evict()
    assert (fleet.prospect(), len(fleet.asked)) == (Prospect.NOWHERE, 20)


def test_rechecks_are_limited_in_rate_and_end_with_the_last_job():
    fleet = Fleet(many(40))
    jobs = [own_config(f"job{n}") for n in range(50)]
    fleet.submit_all(jobs)
    fleet.asked.clear()
    fleet.wait(60)
    assert 2000 <= len(fleet.asked) <= (60 - need_cache.RECHECK_AFTER + 2) * 50

    for each in jobs:
        fleet.withdraw(each.name)
    fleet.asked.clear()
    fleet.wait(60)
    assert (fleet.asked, fleet.scheduler.snapshot.needs.by_need) == ([], {})
    assert fleet.scheduler.next_due() is None


def test_one_namespaces_missing_objects_do_not_delay_the_rechecks_of_another(monkeypatch):
    monkeypatch.setattr(need_cache, "RECHECKS_A_SECOND", 1)
    fleet = Fleet(many(1))
    crowd = [needing(Need.of("ConfigMap", "other", f"c{n}"), name=f"job{n}") for n in range(60)]
    fleet.submit_all([*crowd, needing()])
    fleet.asked.clear()
    fleet.wait(2 * (need_cache.RECHECK_AFTER + 2))
    assert fleet.asked.count(("w000", DATA)) == 2


def test_a_worker_that_is_closed_to_the_job_is_never_asked():
    fleet = Fleet(many(3))
    fleet.submit(needing(), excluded={"w000": "outside the fence"})
    assert fleet.workers_asked == {"w001", "w002"}

    fleet.update(excluded=dict.fromkeys(["w000", "w001"], "outside the fence"))
    fleet.asked.clear()
    fleet.wait(60)
    assert fleet.workers_asked == {"w002"}


def test_one_refusal_is_remembered_and_rules_nothing_out():
    fleet = Fleet({"old": LARGE}, Presence.FORBIDDEN)
    assert fleet.submit_all([own_config(f"job{n}") for n in range(20)]) == {"old": 20}
    fleet.wait(need_cache.FORBIDDEN_FOR - 1)
    assert fleet.submit(own_config("later")) == ("old",)
    assert len(fleet.asked) == 1

    fleet.says["old"] = Presence.MISSING
    fleet.wait(1)
    assert fleet.submit(own_config("last")) == ()


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
@pytest.mark.parametrize("unsure", [Presence.FORBIDDEN, Presence.UNKNOWN])
def test_a_worker_that_has_it_wins_over_one_that_cannot_tell_if_it_has_room(strategy, unsure):
    def nominations(queue):
        fleet = Fleet({"a": ROOMY, "b": queue}, Presence.PRESENT, {"strategy": strategy}, a=unsure)
        return fleet.submit(needing())

    assert nominations(ROOMY) == ("b",)
    assert nominations(FULL)[0] == "a"


def test_a_worker_that_hangs_is_waited_for_again_only_as_the_last_choice():
    fleet = Fleet({"a": ROOMY, "b": ROOMY}, Presence.PRESENT, a=None)
    fleet.enqueue(own_config("first"))
    fleet.drain()
    fleet.time_out()
    assert fleet.nominations("first") == ("b",)
    assert fleet.submit(own_config("second")) == ("b",)

    fleet.says["b"] = Presence.MISSING
    fleet.enqueue(own_config("third"))
    fleet.drain()
    assert not fleet.has_proposal("third")
    fleet.time_out()
    assert fleet.nominations("third") == ("a",)


@pytest.mark.parametrize(
    ("answer", "nominations"), [(Presence.MISSING, ()), (Presence.PRESENT, ("a",))]
)
def test_with_grow_only_a_failed_lookup_is_repeated_before_nominating(answer, nominations):
    fleet = Fleet({"a": ROOMY}, Presence.UNKNOWN)
    fleet.enqueue(needing(), grow_only=True)
    fleet.wait(40)
    assert not fleet.has_proposal()

    fleet.says["a"] = answer
    fleet.wait(need_cache.RECHECK_AFTER)
    assert fleet.nominations() == nominations
    assert fleet.ever_nominated == set(nominations)


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
def test_with_grow_only_a_worker_that_never_answers_is_nominated_after_a_minute(strategy):
    fleet = Fleet({"a": ROOMY, "b": FULL}, Presence.PRESENT, {"strategy": strategy})
    fleet.says["a"] = Presence.UNKNOWN
    for name in "first", "second":  # the second finds the worker marked as silent
        fleet.enqueue(own_config(name), grow_only=True)
        fleet.wait(0)
    fleet.wait(59)
    assert "a" not in fleet.ever_nominated
    fleet.wait(1)
    assert "a" in fleet.nominations("first")
    assert "a" in fleet.nominations("second")


def test_with_grow_only_a_worker_whose_role_forbids_the_lookup_is_nominated_at_once():
    assert Fleet({"a": ROOMY}, Presence.FORBIDDEN).submit(needing(), grow_only=True) == ("a",)


def test_a_job_queues_and_has_room_reserved_only_where_it_could_run():
    fleet = Fleet(many(20, FULL), w015=Presence.PRESENT)
    for cluster in fleet.clusters:
        fleet.run(f"on-{cluster}", cluster, cpu=4)
    fleet.submit(needing(priority=10))
    assert fleet.record().queued.clusters == ("w015",)
    assert fleet.reservation().cluster == "w015"
    assert fleet.ever_nominated == {"w015"}


def test_no_room_is_reserved_on_a_worker_that_lacks_it_although_it_frees_up_first():
    fleet = Fleet(many(20, FULL), Presence.PRESENT, w015=Presence.MISSING)
    for cluster in fleet.clusters:
        fleet.run(f"on-{cluster}", cluster, cpu=4, ends_by=100 if cluster == "w015" else 1000)
    fleet.submit(needing(priority=10))
    assert "w015" in fleet.workers_asked
    assert fleet.reservation().cluster != "w015"


def test_a_job_that_waits_for_room_does_not_ask_every_worker():
    fleet = Fleet(many(100, FULL), Presence.PRESENT)
    fleet.submit(needing())
    fleet.wait(60)
    assert len(fleet.workers_asked) <= 8


@pytest.mark.parametrize("annotations", [{}, CORDON])
@pytest.mark.parametrize(
    ("at_home", "waits"), [(Presence.MISSING, False), (Presence.PRESENT, True)]
)
def test_a_tier_is_waited_for_only_if_it_has_the_volume(annotations, at_home, waits):
    fleet = Fleet({"home": FULL, "cloud": ROOMY}, Presence.PRESENT, TIERS, home=at_home)
    fleet.set_cluster("home", labels={"site": "home"}, annotations=annotations)
    assert ("cloud" not in fleet.submit(needing())) is waits


def test_a_group_goes_where_the_needs_of_its_waiting_jobs_are():
    grouped = {"annotations": {names.GROUP: "pair"}}
    fleet = Fleet(many(3), w002=Presence.PRESENT)
    assert fleet.submit_all([job("plain", **grouped), needing(**grouped)]) == {"w002": 2}
    assert fleet.ever_nominated == {"w002"}


def test_a_group_with_more_needs_than_are_checked_costs_each_job_a_few_cycles(monkeypatch):
    fleet, grouped = Fleet(many(3, LARGE), Presence.PRESENT), {"annotations": {names.GROUP: "all"}}
    cycles = Mock(wraps=fleet.scheduler._run_cycle)
    monkeypatch.setattr(fleet.scheduler, "_run_cycle", cycles)
    jobs = [own_config(f"job{n}", **grouped) for n in range(MAX_NEEDS + 10)]
    assert fleet.submit_all(jobs) == {"w000": len(jobs)}
    assert cycles.call_count <= 3 * len(jobs)


def test_withdrawing_a_member_whose_needs_are_met_costs_the_others_no_cycle(monkeypatch):
    fleet, grouped = Fleet(many(3, FULL), Presence.PRESENT), {"annotations": {names.GROUP: "all"}}
    jobs = [own_config(f"job{n}", **grouped) for n in range(30)]
    fleet.submit_all(jobs)
    cycles = Mock(wraps=fleet.scheduler._run_cycle)
    monkeypatch.setattr(fleet.scheduler, "_run_cycle", cycles)
    for each in jobs:
        fleet.withdraw(each.name)
    assert cycles.call_count <= 2 * len(jobs)


def test_a_group_needs_an_object_until_the_last_job_that_names_it_has_gone():
    grouped = {"annotations": {names.GROUP: "trio"}}
    fleet = Fleet(many(1))
    jobs = [job("plain", **grouped), *(needing(name=name, **grouped) for name in "ab")]
    assert fleet.submit_all(jobs) == {}
    for name, nominations in ("a", ()), ("b", ("w000",)):
        fleet.withdraw(name)
        assert fleet.nominations("plain") == nominations


def test_a_job_that_cannot_follow_its_running_group_holds_up_no_other_member():
    grouped = {"annotations": {names.GROUP: "trio"}}
    fleet = Fleet(many(2), w001=Presence.PRESENT)
    fleet.submit(job("first", **grouped))
    fleet.bound("w000", "first")
    assert fleet.submit(needing(**grouped)) == ()
    assert fleet.submit(job("plain", **grouped)) == ("w000",)


def test_an_admitted_mirror_is_given_up_only_for_what_is_known_to_be_missing():
    fleet = Fleet(many(2))
    assert fleet.submit(needing(), nominations={"w001": ADMITTED}) == ("w001",)
    assert (fleet.pre_bind("w001"), fleet.asked) == (None, [])

    fleet.scheduler.snapshot.needs.put("w001", DATA, Presence.MISSING)
    assert fleet.pre_bind("w001") == f"lacks {DATA}"
    fleet.drain()
    assert fleet.nominations() == ()


def test_a_running_job_could_move_only_to_where_its_volume_is_or_may_be():
    fleet = Fleet({"a": ROOMY, "b": ROOMY, "c": ROOMY})
    answers, request = (
        fleet.scheduler.snapshot.needs,
        Request(job=needing(), clusters=fleet.clusters),
    )
    for cluster, presence in zip("abc", ("MISSING", "FORBIDDEN", "PRESENT"), strict=True):
        answers.put(cluster, DATA, Presence[presence])
    assert fleet.scheduler.room_elsewhere(request, 0) == "c"
    assert fleet.scheduler.possible_cluster(request, leaving=()) == "c"
    assert fleet.scheduler.possible_cluster(request, leaving=["c"]) == "b"
    assert not fleet.scheduler.could_fit(request, leaving=["b", "c"])
    assert fleet.scheduler.possible_cluster(request, leaving=(), for_certain=True) == "c"
    assert not fleet.scheduler.could_fit(request, leaving=["c"], for_certain=True)


def test_a_running_job_is_not_stopped_for_a_worker_whose_answer_was_lost():
    scheduler, request = Fleet({"a": ROOMY}).scheduler, Request(job=needing(), clusters=("a",))
    scheduler.snapshot.needs.put("a", DATA, Presence.UNKNOWN)
    assert scheduler.room_elsewhere(request, 0) is None
    assert scheduler.possible_cluster(request, leaving=()) is None
