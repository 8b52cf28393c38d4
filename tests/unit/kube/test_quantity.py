import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.kube.quantity import BadQuantity, from_milli, readable, to_milli


@pytest.mark.parametrize(
    ("quantity", "milli"),
    [
        ("500m", 500),
        (2, 2000),
        (0.1, 100),
        (".5", 500),
        ("5.", 5000),
        ("+1k", 10**6),
        ("-1", -1000),
        ("1n", 1),
        ("1500u", 2),
        ("1.5Gi", 1536 * 2**20 * 1000),
        ("1E", 10**21),
        ("1Ei", 2**60 * 1000),
        ("1E3", 10**6),
        ("12e-3", 12),
    ],
)
def test_quantities_are_exact_and_round_up(quantity, milli):
    assert to_milli(quantity) == milli


@pytest.mark.parametrize(
    "text", ["", "Gi", "1K", "1GB", "1 Gi", "1\n", "1e999999", "9" * 5000, "1/2", "٣", None]
)
def test_other_text_is_refused_with_a_short_message(text):
    with pytest.raises(BadQuantity, match=r"^.{,70} is not a quantity"):
        to_milli(text)


def test_spellings_are_short():
    assert [from_milli(m) for m in (0, 1500, 3000, 2**31 * 1000)] == ["0", "1500m", "3", "2Gi"]


@pytest.mark.parametrize("text", ["0", "0.25", "2048", "100Mi", "1536Mi", "16Gi", "20G"])
def test_an_amount_is_shown_as_a_person_wrote_it(text):
    assert readable(to_milli(text)) == text


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-(10**6), 10**6), st.sampled_from([1, 1000, 1024_000, 2**40 * 1000]))
def test_a_spelling_reads_back_the_same(number, scale):
    assert to_milli(from_milli(number * scale)) == number * scale
