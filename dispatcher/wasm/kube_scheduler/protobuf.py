"""The little of protobuf's wire format that a Pod and a Node need."""

from collections.abc import Iterable, Mapping

_VARINT, _DELIMITED = 0, 2


def message(number: int, *fields: bytes) -> bytes:
    payload = b"".join(fields)
    return _varint(number << 3 | _DELIMITED) + _varint(len(payload)) + payload


def text(number: int, value: str | None) -> bytes:
    return b"" if value is None else message(number, value.encode())


def texts(number: int, values: Iterable[str] | None) -> bytes:
    return b"".join(text(number, each) for each in values or ())


def integer(number: int, value: int | None) -> bytes:
    return b"" if value is None else _varint(number << 3 | _VARINT) + _varint(value % 2**64)


def text_map(number: int, entries: Mapping[str, str] | None) -> bytes:
    return b"".join(message(number, text(1, k), text(2, v)) for k, v in (entries or {}).items())


def quantity_map(number: int, entries: Mapping[str, object] | None) -> bytes:
    return b"".join(
        message(number, text(1, resource), message(2, text(1, str(quantity))))
        for resource, quantity in (entries or {}).items()
    )


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
