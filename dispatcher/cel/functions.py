"""The functions that we add to CEL's own and its standard extensions."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any, NoReturn

import cel_expr_python.cel as cel

from dispatcher.kube.meta import merged
from dispatcher.kube.quantity import BadQuantity, from_milli, to_milli

REFUSAL = "OUT_OF_RANGE: fail(): "
"""How the error of `fail` starts. The library has only text for an error."""

_JVM_SIZE = re.compile(r"(?P<number>\d{1,19})(?P<unit>[kmgtp]?b?)", re.ASCII)
_JVM_UNITS = "bkmgtp"


def _fail(message: str) -> NoReturn:
    raise ValueError(f"fail(): {message}")


def _merge(maps: list[Any]) -> dict[str, Any]:
    if not all(isinstance(each, dict) for each in maps):
        raise ValueError("merge takes a list of maps")
    return reduce(merged, maps, {})


def _jvm_bytes(size: str, default_unit: str) -> int:
    if not (match := _JVM_SIZE.fullmatch(size.strip().lower())):
        raise ValueError(f"{size[:64]!r} is not a size such as 512m or 2g")
    if default_unit not in tuple(_JVM_UNITS):
        raise ValueError(f"the unit of a bare number must be one of {', '.join(_JVM_UNITS)}")
    power = _JVM_UNITS.index((match["unit"] or default_unit)[0])
    return _int64(int(match["number"]) << 10 * power)


def _sum(numbers: list[Any]) -> int | float:
    if not all(type(each) in (int, float) for each in numbers):
        raise ValueError("sum takes a list of numbers")
    total = sum(numbers)
    return _int64(total) if isinstance(total, int) else float(total)


def _is_quantity(text: str) -> bool:
    with suppress(BadQuantity):
        to_milli(text)
        return True
    return False


def _as_integer(quantity: str) -> int:
    units, fraction = divmod(to_milli(quantity), 1000)
    if fraction:
        raise ValueError(f"{quantity} is not a whole number")
    return _int64(units)


def _compare(left: str, right: str | int) -> int:
    difference = to_milli(left) - to_milli(right)
    return (difference > 0) - (difference < 0)


def _int64(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise ValueError("integer overflow")
    return number


def declarations() -> list[cel.FunctionDecl]:
    """Python cannot define a CEL type, so a quantity is a string in one canonical spelling."""
    overloads: dict[str, list[cel.Overload]] = defaultdict(list)

    def add(name: str, result: cel.Type, impl: Callable[..., Any], *parameters: cel.Type) -> None:
        """A name that starts with a dot is a method of its first parameter."""
        is_member, same = name.startswith("."), overloads[name.lstrip(".")]
        same.append(cel.Overload(f"{name}_{len(same)}", result, parameters, is_member, impl))

    text, integer, boolean = cel.Type.STRING, cel.Type.INT, cel.Type.BOOL
    add("fail", cel.Type.DYN, _fail, text)
    add("merge", cel.Type.DYN, _merge, cel.Type.List(cel.Type.MAP))
    add("jvmBytes", integer, _jvm_bytes, text, text)
    add(".sum", cel.Type.DYN, _sum, cel.Type.LIST)
    for amount in text, integer, cel.Type.DOUBLE:
        add("quantity", text, lambda a: from_milli(to_milli(a)), amount)
    for amount in text, integer:
        add(".add", text, lambda a, b: from_milli(to_milli(a) + to_milli(b)), text, amount)
        add(".sub", text, lambda a, b: from_milli(to_milli(a) - to_milli(b)), text, amount)
    add("isQuantity", boolean, _is_quantity, text)
    add(".isInteger", boolean, lambda a: to_milli(a) % 1000 == 0, text)
    add(".asInteger", integer, _as_integer, text)
    add(".asApproximateFloat", cel.Type.DOUBLE, lambda a: to_milli(a) / 1000, text)
    add(".sign", integer, lambda a: _compare(a, 0), text)
    add(".compareTo", integer, _compare, text, text)
    add(".isGreaterThan", boolean, lambda a, b: _compare(a, b) > 0, text, text)
    add(".isLessThan", boolean, lambda a, b: _compare(a, b) < 0, text, text)
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]
