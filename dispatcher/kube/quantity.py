"""Kubernetes quantities, such as `500m` and `2Gi`."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_SUFFIXES: dict[str, Fraction] = {
    **{s: Fraction(1000) ** (n - 3) for n, s in enumerate(["n", "u", "m", "", *"kMGTPE"])},
    **{f"{s}i": Fraction(1024) ** (n + 1) for n, s in enumerate("KMGTPE")},
}
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))"
    r"(?:[eE](?P<exponent>[+-]?\d{1,2})|(?P<suffix>[KMGTPE]i|[numkMGTPE]?))",
    re.ASCII,
)


class BadQuantity(ValueError):
    pass


@lru_cache(maxsize=4096)
def to_milli(quantity: str | int | float) -> int:
    """Thousandths of the unit, rounded up, so that sums and comparisons are exact."""
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        raise BadQuantity(f"{str(quantity)[:64]!r} is not a quantity such as 2, 500m or 4Gi")
    exponent = match["exponent"]
    scale = Fraction(10) ** int(exponent) if exponent else _SUFFIXES[match["suffix"]]
    return math.ceil(Fraction(match["number"]) * scale * 1000)


def from_milli(milli: int) -> str:
    """The shortest exact spelling with a binary suffix, or a plain one."""
    units, fraction = divmod(milli, 1000)
    if fraction:
        return f"{milli}m"
    for suffix in ("Pi", "Ti", "Gi", "Mi", "Ki"):
        if units and units % _SUFFIXES[suffix] == 0:
            return f"{units // _SUFFIXES[suffix]}{suffix}"
    return str(units)


def readable(milli: int) -> str:
    """Exact, and as a person would write it: `0.5`, `2048`, `16Gi` or `20G`."""
    units = Fraction(milli, 1000)
    suffixes = ("Ti", "T", "Gi", "G", "Mi", "M")
    suffix = next((each for each in suffixes if units and units % _SUFFIXES[each] == 0), "")
    return f"{float(units / _SUFFIXES[suffix]):.15g}{suffix}"
