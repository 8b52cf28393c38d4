"""Makes text from a server, a plugin or a user safe to put in a message, an event or a log."""

from collections.abc import Iterable

MAX_LENGTH = 1024
_ELLIPSIS = "..."


def printable(text: str, limit: int = MAX_LENGTH) -> str:
    r"""One line of at most `limit` characters, with escapes such as `\x1b` for the unprintable.

    It changes nothing the second time, and a long text costs no more than a short one.
    """
    line = escaped(text[: limit + 1])
    return line if len(line) <= limit else line[: limit - len(_ELLIPSIS)] + _ELLIPSIS


def escaped(text: str) -> str:
    """As `printable`, for text that must stay whole."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def sentence(lead: str, cause: str = "") -> str:
    """Such as "It failed: out of fuel.", with one mark at its end."""
    text = (f"{lead}: {cause}" if cause else lead).lstrip().rstrip(". ")
    return text if text.endswith("?") else f"{text}."


def listed(items: Iterable[object], most: int) -> str:
    """Such as "a, b and 3 more", in the order given."""
    words = [str(item) for item in items]
    shown = ", ".join(words[:most])
    return f"{shown} and {len(words) - most} more" if len(words) > most else shown
