import pytest

from dispatcher.placement import Code, Plugin, PostFilterResult, PreFilterResult, Status
from tests.unit.placement.driver import PENDING, ROOMY, Driver
from tests.unit.placement.objects import fleet, handles, job, order, rank, reasons

NO = Status.unschedulable("no")
IGNORE = [{"name": "Mine", "args": {"failurePolicy": "Ignore"}}]


def plugin(name="Mine", **hooks):
    """Each hook is given the last of its method's arguments."""
    methods = {key: lambda *args, hook=hook: hook(args[-1]) for key, hook in hooks.items()}
    return type(name, (Plugin,), methods)()


def recorder(calls, name="Mine", **answers):
    def hook(key):
        return lambda cluster: calls.append(f"{name}.{key} {cluster.name}") or answers.get(key)

    keys = ("reserve", "unreserve", "permit", "pre_bind", "post_bind")
    return plugin(name, **{key: hook(key) for key in keys})


def three():
    return fleet(a=None, b=None, c=None)


def boom(_):
    raise ValueError("boom")


def test_pre_filters_narrow_to_what_they_agree_on():
    first = plugin("First", pre_filter=lambda _: PreFilterResult(["a", "b", "elsewhere"]))
    second = plugin("Second", pre_filter=lambda _: PreFilterResult(["b", "c"]))
    assert order(rank(three(), first, second)) == ["b"]


def test_pre_filter_may_refuse_every_cluster():
    ranking = rank(three(), plugin(pre_filter=lambda _: NO))
    assert reasons(ranking) == dict.fromkeys("abc", "Mine: no")


def test_skip_leaves_out_the_plugins_filter_and_score():
    skip = Status.skip()
    mine = plugin(pre_filter=lambda _: skip, filter=boom, pre_score=lambda _: skip, score=boom)
    assert order(rank(three(), mine)) == ["a", "b", "c"]


def test_a_filter_sees_only_what_earlier_ones_left():
    seen = []
    first = plugin("First", filter=lambda cluster: NO if cluster.name == "a" else Status())
    rank(three(), first, plugin(filter=lambda cluster: seen.append(cluster.name)))
    assert seen == ["b", "c"]


def test_scores_are_normalized_before_they_are_checked():
    mine = plugin(
        score=lambda cluster: 1000 * ord(cluster.name),
        normalize_score=lambda scores: {name: score // 1000 for name, score in scores.items()},
    )
    assert [each.total for each in rank(three(), mine).candidates] == [99, 98, 97]


def test_post_filter_gets_a_cluster_a_second_chance_but_no_way_round_other_filters():
    class Relenting(Plugin):
        def filter(self, state, job, cluster):
            return None if state.get("relent") else NO

        def post_filter(self, state, job, refusals):
            state["relent"] = set(refusals) == {"a", "b", "c"}
            return PostFilterResult("b")

    assert order(rank(three(), Relenting())) == ["b"]
    assert order(rank(three(), Relenting(), plugin(filter=lambda _: NO))) == []


@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        ({"pre_filter": boom}, "ValueError: boom"),
        ({"filter": boom}, "ValueError: boom"),
        ({"filter": lambda _: Status.error("no prices")}, "no prices"),
        ({"filter": lambda _: False}, "returned a bool where a Status belongs"),
        ({"filter": lambda _: Status.skip()}, "returned SKIP, which has no meaning there"),
        ({"filter": lambda _: Status(17)}, "ValueError: 17 is not a valid Code"),
        ({"filter_all": lambda _: [None]}, "gave 1 answers for 3 clusters"),
        ({"pre_score": lambda _: NO}, "returned UNSCHEDULABLE, which has no meaning there"),
        ({"score": lambda _: 101}, "scored a 101, not a whole number from 0 to 100"),
        ({"score": lambda _: 0.5}, "scored a 0.5, not a whole number from 0 to 100"),
        (
            {"score": lambda _: 1, "normalize_score": lambda _: {"z": 1}},
            "normalized the scores of other clusters than it was given",
        ),
    ],
)
def test_a_fault_names_the_plugin_and_follows_its_failure_policy(hooks, cause):
    failed = rank(three(), plugin(**hooks))
    assert (failed.failure, order(failed)) == (f"Mine failed: {cause}", [])
    ignored = rank(three(), plugin(**hooks), pluginConfig=IGNORE)
    assert (ignored.ignored, order(ignored)) == ({"Mine": cause}, ["a", "b", "c"])


def test_a_failing_plugin_holds_up_only_its_job_which_is_tried_again():
    broken = {"bad"}

    class Flaky(Plugin):
        def filter(self, state, job, cluster):
            return Status(Code.ERROR, "boom") if job.name in broken else None

    driver = Driver({"a": ROOMY}, Flaky())
    assert driver.submit(job("bad")) == ()
    assert driver.message("bad") == "Waiting: Flaky failed: boom."
    assert driver.submit(job("good")) == ("a",)
    broken.clear()
    driver.wait(1)
    assert driver.nominations("bad") == ("a",)


def test_the_winner_is_bound_and_the_losers_are_unreserved():
    calls = []
    driver = Driver({"a": ROOMY, "b": ROOMY}, recorder(calls), strategy="AllAtOnce")
    driver.update(nominations=dict.fromkeys(driver.submit(), PENDING))
    assert driver.pre_bind("b") is driver.pre_bind("b") is None
    driver.bound("b")
    driver.bound("b")
    driver.withdraw()
    assert [call.removeprefix("Mine.") for call in calls] == [
        *("reserve a", "permit a", "reserve b", "permit b"),
        *("pre_bind b", "unreserve a", "post_bind b"),
    ]


def test_when_reserve_refuses_all_plugins_unreserve_in_reverse():
    calls = []
    driver = Driver({"a": ROOMY}, recorder(calls, "X", reserve=NO), recorder(calls, "Y"))
    assert driver.submit() == ()
    assert calls == ["X.reserve a", "Y.unreserve a", "X.unreserve a"]
    assert driver.message() == "No eligible cluster: X: no (1 cluster: a)."
    assert driver.used("a") == 0


@pytest.mark.parametrize("point", ["reserve", "permit"])
def test_a_refusal_moves_the_job_to_the_next_cluster_in_the_same_cycle(point):
    driver = Driver(
        {"a": ROOMY, "b": ROOMY}, plugin(**{point: lambda c: NO if c.name == "a" else None})
    )
    assert (driver.submit(), driver.cycles) == (("b",), ["job"])


def test_a_fault_in_permit_unreserves():
    calls = []
    driver = Driver({"a": ROOMY}, recorder(calls, permit=Status.error("boom")))
    assert driver.submit() == ()
    assert calls == ["Mine.reserve a", "Mine.permit a", "Mine.unreserve a"]
    assert driver.message().startswith("Waiting: Mine failed: boom.")


def test_when_pre_bind_refuses_the_job_moves_on():
    driver = Driver({"a": ROOMY, "b": ROOMY}, plugin(pre_bind=lambda _: NO))
    driver.submit()
    assert driver.pre_bind("a") == "Mine: no"
    assert driver.nominations() == ("b",)
    assert driver.pre_bind("a")


def test_faults_in_unreserve_and_post_bind_change_nothing():
    driver = Driver({"a": ROOMY}, plugin(unreserve=boom, post_bind=boom))
    driver.submit(job("gone"))
    driver.submit(job("runs"))
    driver.withdraw("gone")
    driver.bound("a", "runs")
    assert driver.used("a") == 1


class Pair(Plugin):
    """Holds a job until another comes."""

    def permit(self, state, job, cluster):
        others = list(state.waiting)
        for other in others:
            if job.name == "spoiler":
                other.reject(self.name, "spoilt")
            else:
                other.allow(self.name)
        return None if others else Status.wait("needs a partner", timeout=30)


def test_permit_holds_a_nomination_back_with_its_room_until_allowed():
    driver = Driver({"a": ROOMY}, Pair())
    assert driver.submit() == ()
    assert driver.message().startswith("Waiting: Pair: needs a partner.")
    assert driver.used("a") == 1
    assert driver.submit(job("partner")) == driver.nominations() == ("a",)


def test_a_held_job_can_be_rejected():
    driver = Driver({"a": ROOMY}, Pair())
    driver.submit()
    driver.submit(job("spoiler"))
    assert driver.message() == "No eligible cluster: Pair: spoilt (1 cluster: a)."
    assert driver.used("a") == 1


def test_a_wait_times_out_and_is_tried_again_later():
    driver = Driver({"a": ROOMY}, Pair())
    driver.submit()
    driver.wait(30)
    assert "needs a partner (timed out)" in driver.message()
    assert driver.used("a") == 0
    driver.wait(2)
    assert driver.message().startswith("Waiting: Pair")


def test_new_handles_take_waiting_jobs_over_from_the_old():
    calls = []
    driver = Driver({"a": ROOMY, "b": ROOMY}, recorder(calls, "Old"))
    driver.submit()
    driver.report(PENDING)
    calls.clear()
    driver.scheduler.set_handles(handles(recorder(calls, "New")))
    driver.drain()
    assert (driver.nominations(), driver.used("a")) == (("a",), 1)
    assert calls == ["Old.unreserve a", "New.reserve a"]

    driver.scheduler.set_handles(handles(plugin(pre_filter=lambda _: PreFilterResult(["b"]))))
    driver.drain()
    assert (driver.nominations(), driver.used("a")) == (("b",), 0)
