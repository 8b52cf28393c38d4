import pytest


@pytest.mark.parametrize(
    ("name", "flag", "value", "cause"),
    [
        ("drain", "--grace", "6", "with its unit"),
        ("drain", "--grace", "", "with its unit"),
        ("drain", "--grace", "99999999999h", "365 days at most"),
        ("drain", "--reason", "x" * 254, "at most 253 characters"),
        ("cordon", "--reason", "\x1b[2J", "without control characters"),
    ],
)
def test_a_bad_grace_or_reason_is_a_usage_error(command, name, flag, value, cause):
    result = command(name, "oslo", flag, value)

    assert result.exit_code == 2
    assert cause in " ".join(result.stderr.split())
