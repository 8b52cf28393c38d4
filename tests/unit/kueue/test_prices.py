import pytest

from dispatcher.kueue import names
from dispatcher.kueue.keys import AnnotatedKind, problem_of
from dispatcher.kueue.prices import BadPrices, parse_prices, prices_of


def test_a_price_is_for_one_unit():
    text = (
        "nvidia.com/gpu=2.5, cpu = 0.04,\nmemory=0.5/Gi,ephemeral-storage=2/G,hugepages-2Mi=0/Mi,"
    )

    assert parse_prices(text) == {
        "nvidia.com/gpu": 2.5,
        "cpu": 0.04,
        "memory": 0.5 / 2**30,
        "ephemeral-storage": 2e-9,
        "hugepages-2Mi": 0,
    }
    assert prices_of({"metadata": {}}) == {}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("cpu=0,04", "'04' is not a price"),
        ("cpu=$1", "is not a price"),
        ("cpu=-1", "is not a price"),
        ("cpu=nan", "is not a price"),
        ("cpu=1/h", "cpu takes no unit"),
        ("cpu=1,cpu=2", "cpu has two prices"),
        ("gpu=2.5", "'gpu' is not a resource"),
        ("memory=0.005", "needs a unit, as in memory=0.005/Gi"),
        ("memory=0.005/GB", "'GB' is not a unit"),
        pytest.param("a" * 240_000, "may have at most 4096", id="long"),
    ],
)
def test_a_wrong_price_is_explained_and_closes_no_worker(text, problem):
    with pytest.raises(BadPrices, match=problem):
        parse_prices(text)
    assert problem_of(AnnotatedKind.CLUSTER, {"annotations": {names.PRICES: text}}) is None
