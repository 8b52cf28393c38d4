import pytest

from dispatcher.tools.status.heartbeats import Heartbeats
from tests.support.fleet_model import FORBIDDEN, admission_check, heartbeats

LATER = "2020-01-01T00:01:00Z"


@pytest.mark.parametrize(("after", "state"), [(-600, "Running"), (45, "Running"), (46, "Down")])
def test_a_heartbeat_lasts_as_long_as_it_says(after, state):
    assert heartbeats(after=after).status(["dispatch"]).state == state


def test_down_says_since_when():
    message = heartbeats(after=46).status().message

    assert message.startswith("The dispatcher has been down since 2020-01-01 00:00:00 UTC, so this")


def test_a_dispatchers_latest_heartbeat_counts_for_all_its_checks():
    latest, bare = admission_check("latest", renewed=LATER), admission_check("bare", renewed=None)
    found = heartbeats(latest, admission_check("left"), bare, after=60)

    assert [found.status([name]).state for name in ("left", "bare")] == ["Running"] * 2


def test_each_dispatcher_answers_only_for_its_own_checks():
    found = heartbeats(
        admission_check("up", "a.example/a", renewed=LATER),
        admission_check("down", "b.example/b"),
        admission_check("stock", renewed=None),
        after=60,
    )
    states = {
        checks: found.status(checks.split()).state
        for checks in ("", "up", "up stock", "down", "up down", "stock", "gone")
    }

    assert states == {
        "": "Running",
        "up": "Running",
        "up stock": "Running",
        "down": "Down",
        "up down": "Down",
        "stock": "Unknown",
        "gone": "Unknown",
    }


def test_a_heartbeat_whose_time_is_lost_proves_nothing():
    restored = admission_check()
    restored["metadata"]["managedFields"][0] |= {"manager": "backup", "operation": "Update"}

    assert heartbeats(restored, after=3600).status().state == "Unknown"


def test_a_user_who_may_not_read_it_is_told_so():
    status = Heartbeats(error=FORBIDDEN).status()

    assert status.state == "Unknown"
    assert status.message.startswith("Cannot tell")
    assert "you may not list admissionchecks" in status.message
