from datetime import timedelta

import pytest

from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.loader import check, override


def given(**patch):
    return override(Configuration(), patch)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("1m500ms", 60.5),
        ("1s250us", 1.00025),
        ("0", 0),
        ("0s", 0),
        (2.5, 2.5),
        (timedelta(minutes=2), 120),
    ],
)
def test_durations_become_seconds(value, seconds):
    configuration = given(gcInterval=value)
    assert configuration.gc_interval == seconds
    assert override(Configuration(), configuration.model_dump(mode="json")) == configuration


@pytest.mark.parametrize(
    "value", ["", "15", "-1s", "1d", "1h 30m", "9" * 20 + "h", True, -1, float("nan"), ["1s"]]
)
def test_other_durations_are_refused(value):
    with pytest.raises(ConfigurationError, match=r"^gcInterval: must be"):
        given(gcInterval=value)


@pytest.mark.parametrize(
    ("key", "too_little", "least"),
    [
        ("gcInterval", "1ns", "1s"),
        ("workerLostTimeout", "0s", "1s"),
        ("workerLostTimeout", "999ms", "1s"),
        ("retainFinished", "1ms", "1s"),
        ("leaderElection.leaseDuration", "3ms", "1s"),
        ("leaderElection.renewDeadline", "2ms", "500ms"),
        ("leaderElection.retryPeriod", "1ms", "100ms"),
        ("placement.spillAfter", "1ns", "100ms"),
        ("placement.maxNominations", 0, 1),
        ("placement.stepSize", -1, 1),
        ("estimator.timeout", "1us", "10ms"),
        ("descheduler.interval", "1ns", "100ms"),
        ("descheduler.unschedulableThreshold", "5ms", "1s"),
        ("descheduler.maxMoves", 0, 1),
    ],
)
def test_a_value_below_the_least_is_refused_with_the_least(key, too_little, least):
    def setting(value):
        section, _, name = key.rpartition(".")
        return given(**({section: {name: value}} if section else {name: value}))

    assert setting(least) != Configuration()
    with pytest.raises(ConfigurationError, match=rf"^{key}: must be at least {least}\b"):
        setting(too_little)


def test_finished_copies_stay_for_a_day_unless_that_is_turned_off():
    assert Configuration().retain_finished == timedelta(days=1).total_seconds()
    assert given(retainFinished="0s").retain_finished == 0


@pytest.mark.parametrize(
    ("value", "address"),
    [
        (":1", ("", 1)),
        ("localhost:0", ("localhost", 0)),
        ("[::1]:80", ("::1", 80)),
        ("0", None),
        (None, None),
    ],
)
def test_an_address_has_a_host_and_a_port_or_is_off(value, address):
    assert given(webhook={"bindAddress": value}).webhook.bind_address == address


@pytest.mark.parametrize("value", [8080, "", ":65536", "::1:80", "http://a:1", False])
def test_other_addresses_are_refused(value):
    with pytest.raises(ConfigurationError, match="must be an address"):
        given(webhook={"bindAddress": value})


def test_the_default_instance_takes_stocks_origin():
    default = Configuration()
    assert default.effective_origin == "multikueue"
    assert (default.lease_namespace, default.lease_name) == (
        "kueue-system",
        "multicluster-dispatcher",
    )


def test_a_derived_origin_never_changes():
    own = given(controllerName="acme.example/dispatcher")
    assert own.effective_origin == own.lease_name == "acme-example-dispatcher-89efadd2d776"


def test_similar_names_derive_valid_and_distinct_origins():
    names = [
        "a.io/b-c",
        "a.io/b.c",
        "a.io/B.c",
        "a.io/~",
        *(f"{'a' * 49}/{'b' * 12}{n}" for n in "12"),
    ]
    origins = {given(controllerName=name).effective_origin for name in names}
    assert len(origins) == len(names)
    for origin in origins:
        assert given(origin=origin, leaderElection={"resourceName": origin}).lease_name == origin


def test_what_is_given_comes_before_what_is_derived():
    election = {"resourceName": "lock", "resourceNamespace": "locks"}
    own = given(controllerName="a.io/b", origin="acme", leaderElection=election)
    assert (own.effective_origin, own.lease_namespace, own.lease_name) == ("acme", "locks", "lock")


def test_the_leases_times_are_compared_only_at_the_end():
    halfway = given(leaderElection={"leaseDuration": "4s"})
    with pytest.raises(ConfigurationError, match=r"renewDeadline \(10s\) must be shorter .*\(4s\)"):
        check(halfway)
    check(override(halfway, {"leaderElection": {"renewDeadline": "3s"}}))
    with pytest.raises(ConfigurationError, match=r"retryPeriod \(2s\) must be shorter"):
        check(override(halfway, {"leaderElection": {"renewDeadline": "2s"}}))


def test_profiles_inherit_what_they_do_not_set():
    [default] = given(placement={"stepSize": 7}).placement.resolved_profiles()
    assert (default.scheduler_name, default.step_size) == ("default-scheduler", 7)
    profiles = [{"schedulerName": "a", "spillAfter": "0s"}, {"strategy": "AllAtOnce"}]
    placement = given(placement={"spillAfter": "9s", "profiles": profiles}).placement
    resolved = [(each.strategy, each.spill_after) for each in placement.resolved_profiles()]
    assert resolved == [("BestFit", 0), ("AllAtOnce", 9)]


def test_a_selector_is_handed_on_as_kubernetes_spells_it():
    selector = {"matchExpressions": [{"key": "a.io/b", "operator": "In", "values": ["c"]}]}
    assert given(namespaceSelector=selector).namespace_selector.as_json() == selector
    assert Configuration().namespace_selector.as_json() == {}
