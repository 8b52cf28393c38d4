"""A worker's prices for an hour, as in `nvidia.com/gpu=2.5,cpu=0.04,memory=0.005/Gi`."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from dispatcher.kube.meta import annotations_of
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json
from dispatcher.kueue import names
from dispatcher.kueue.keys import MAX_LIST_LENGTH

Prices: TypeAlias = Mapping[str, float]
"""Of one unit of each resource for an hour. The unit of memory is a byte."""

_ENTRY = re.compile(
    r"(?P<resource>[\w./-]+) *= *(?P<price>\d{1,15}(?:\.\d{1,15})?) *(?:/ *(?P<unit>\w+))?",
    re.ASCII,
)
_IN_BYTES = re.compile(r"memory|ephemeral-storage|hugepages-\w+")
_UNIT = re.compile(r"[KMGT]i|[kMGT]")
_EXTENDED = re.compile(r"[a-z0-9.-]+/[\w.-]+")


class BadPrices(ValueError):
    pass


def prices_of(cluster: Json) -> Prices:
    """Of a MultiKueueCluster."""
    return parse_prices(annotations_of(cluster).get(names.PRICES, ""))


def parse_prices(text: str) -> Prices:
    """One wrong entry spoils all: in `cpu=0,04`, the first entry looks right."""
    if len(text) > MAX_LIST_LENGTH:
        raise BadPrices(f"it has {len(text)} characters, and may have at most {MAX_LIST_LENGTH}")
    prices: dict[str, float] = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        resource, price = _parse_entry(entry)
        if resource in prices:
            raise BadPrices(f"{resource} has two prices")
        prices[resource] = price
    return prices


def is_extended(resource: str) -> bool:
    return bool(_EXTENDED.fullmatch(resource))


def _parse_entry(entry: str) -> tuple[str, float]:
    if not (found := _ENTRY.fullmatch(entry)):
        raise BadPrices(f"{entry[:64]!r} is not a price such as cpu=0.04 or memory=0.005/Gi")
    resource, price, unit = found["resource"], found["price"], found["unit"]
    if _IN_BYTES.fullmatch(resource):
        if not unit:
            raise BadPrices(f"{resource} needs a unit, as in {resource}={price}/Gi")
        return resource, float(price) / _bytes_in(unit)
    if resource != "cpu" and not is_extended(resource):
        raise BadPrices(f"{resource[:64]!r} is not a resource such as cpu or nvidia.com/gpu")
    if unit:
        raise BadPrices(f"{resource} takes no unit; give the price of one for an hour")
    return resource, float(price)


def _bytes_in(unit: str) -> int:
    if not _UNIT.fullmatch(unit):
        raise BadPrices(f"{unit[:64]!r} is not a unit such as Mi, Gi or G")
    return to_milli(f"1{unit}") // 1000
