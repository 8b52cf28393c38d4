import pytest

from dispatcher.kube.errors import error_from
from dispatcher.telemetry.text import MAX_LENGTH, listed, printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("naïve 日本語 \\d", "naïve 日本語 \\d"),
        ("\x1b[2Jgone\x07", r"\x1b[2Jgone\x07"),
        ("one\r\ntwo", r"one\r\ntwo"),
        ("\x9b31m \u202etxt \u2028", r"\x9b31m \u202etxt \u2028"),
        ("half \ud83d", r"half \ud83d"),
    ],
)
def test_only_what_is_unprintable_is_escaped(text, shown):
    assert printable(text) == shown


@pytest.mark.parametrize("text", ["x" * 21, "\x1b" * 6, "\x1b" * 50_000])
def test_the_limit_holds_after_escaping_and_a_second_pass_changes_nothing(text):
    shown = printable(text, 20)
    assert len(shown) == 20
    assert shown.endswith("...")
    assert printable(shown, 20) == shown


def test_a_servers_refusal_is_escaped_and_clipped_as_it_enters():
    message = str(error_from({"code": 403, "message": "denied: \x1b[2J" + "x" * 50_000}))
    assert message.startswith(r"denied: \x1b[2Jxxx")
    assert len(message) == MAX_LENGTH


def test_a_long_list_ends_in_a_count():
    assert listed("ba", 2) == "b, a"
    assert listed("badc", 2) == "b, a and 2 more"
