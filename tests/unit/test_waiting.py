"""What the tests' own `eventually` waits out, and what it does not hide."""

import pytest

from dispatcher.kube.meta import uid_of
from tests.support.waiting import eventually


async def test_what_a_test_finds_missing_is_waited_for():
    answers = iter([None, [], [{}], [{"status": 1}]])

    def probe():
        [obj] = next(answers)
        return obj["status"]

    assert await eventually(probe) == 1


async def test_an_error_in_the_product_ends_the_wait():
    answers = iter([{}, {"metadata": {"uid": "a"}}])

    with pytest.raises(KeyError):
        await eventually(lambda: uid_of(next(answers)))
