import pytest

from dispatcher.kueue.flags import is_yes, why_unreadable


@pytest.mark.parametrize("default", [True, False])
@pytest.mark.parametrize(
    ("value", "meaning"),
    [("true", True), (" True\n", True), ("YES", True), ("1", True), ("False", False), ("0", False)],
)
def test_the_usual_spellings_are_read(value, meaning, default):
    assert is_yes({"key": value}, "key", default=default) is meaning
    assert why_unreadable({"key": value}, "key") is None


@pytest.mark.parametrize("default", [True, False])
def test_an_absent_key_takes_its_default(default):
    assert is_yes({}, "key", default=default) is default
    assert why_unreadable({}, "key") is None


@pytest.mark.parametrize("value", ["", "ture", "\x1b" * 1000])
def test_an_unreadable_value_means_no_and_is_reported(value):
    assert not is_yes({"key": value}, "key", default=True)
    report = why_unreadable({"key": value}, "key")
    assert report.startswith('key must be "true" or "false"')
    assert report.isprintable()
    assert len(report) < 400
