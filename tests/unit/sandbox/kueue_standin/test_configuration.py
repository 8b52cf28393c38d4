import pytest
from pydantic import ValidationError

from dispatcher.sandbox.kueue_standin.configuration import KueueConfiguration


def with_timeout(timeout):
    return KueueConfiguration.model_validate({"waitForPodsReady": {"timeout": timeout}})


@pytest.mark.parametrize(("text", "seconds"), [("3s", 3), ("1h1m0.5s", 3660.5), ("250ms", 0.25)])
def test_durations_are_spelled_as_in_go(text, seconds):
    assert with_timeout(text).wait_for_pods_ready.timeout == seconds


@pytest.mark.parametrize("text", ["", "3", 3, "1d", "-1s"])
def test_any_other_duration_is_refused(text):
    with pytest.raises(ValidationError, match="must be a duration"):
        with_timeout(text)


def test_a_key_that_the_stand_in_would_ignore_is_refused():
    with pytest.raises(ValidationError, match="blockAdmission"):
        KueueConfiguration.model_validate({"waitForPodsReady": {"blockAdmission": True}})
