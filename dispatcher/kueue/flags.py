"""Yes-or-no annotations. Each is named so that "no" is the answer that does no harm."""

from collections.abc import Mapping

_YES = ("true", "t", "yes", "y", "on", "1")
_NO = ("false", "f", "no", "n", "off", "0")


def is_yes(annotations: Mapping[str, str], key: str, *, default: bool = False) -> bool:
    """`default` is for an absent key. A value that cannot be read means no."""
    return annotations[key].strip().lower() in _YES if key in annotations else default


def why_unreadable(annotations: Mapping[str, str], key: str) -> str | None:
    if key not in annotations or annotations[key].strip().lower() in (*_YES, *_NO):
        return None
    return f'{key} must be "true" or "false", so {annotations[key][:64]!r} counts as "false"'
