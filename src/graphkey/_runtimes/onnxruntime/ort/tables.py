"""Flatbuffer tables, read with bounds and a budget.

The reader that onnxruntime ships needs the whole file in memory and trusts every offset in it.
"""

from __future__ import annotations

import struct
from typing import Any

from graphkey._base.blob import Reader, Stored
from graphkey.plugin import ModelError

_PAGE_BYTES = 16 * 1024
# Offsets may be shared, so a small file can describe a huge model. Honest files share only
# names, which these rates allow for.
_BUDGET_PER_BYTE, _TABLE_COST, _PAYLOAD_COST = 64, 512, 32


class Buffer:
    def __init__(self, file: Stored, read: Reader) -> None:
        self.file = file
        self._read = read
        self._pages: dict[int, bytes] = {}
        self._budget = _BUDGET_PER_BYTE * file.size + 65536

    def root(self) -> Table:
        return Table(self, self.follow(0))

    def spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise ModelError("it is a damaged .ort file: its parts refer to each other endlessly")

    def check(self, at: int, length: int) -> None:
        if at < 0 or at + length > self.file.size:
            raise ModelError("it is a truncated or damaged .ort file: an offset leads outside it")

    def bytes_at(self, at: int, length: int) -> bytes:
        self.check(at, length)
        number, start = divmod(at, _PAGE_BYTES)
        if start + length > _PAGE_BYTES:
            return self._read(at, length)
        if number not in self._pages:
            first = at - start
            self._pages[number] = self._read(first, min(_PAGE_BYTES, self.file.size - first))
        return self._pages[number][start : start + length]

    def number(self, code: str, at: int) -> Any:
        return struct.unpack("<" + code, self.bytes_at(at, struct.calcsize(code)))[0]

    def follow(self, at: int) -> int:
        return at + int.from_bytes(self.bytes_at(at, 4), "little")

    def text_at(self, at: int) -> bytes:
        length = self.follow(at) - at
        self.spend(length + 16)
        return self.bytes_at(at + 4, length)


class Table:
    """Fields are asked for by their slot in onnxruntime's ort.fbs."""

    def __init__(self, buffer: Buffer, at: int) -> None:
        buffer.spend(_TABLE_COST)
        self._buffer, self._at = buffer, at
        layout = at - buffer.number("i", at)
        slots = min(16, max(0, buffer.number("H", layout) // 2 - 2))
        self._offsets = struct.unpack(f"<{slots}H", buffer.bytes_at(layout + 4, 2 * slots))

    def number(self, slot: int, code: str, default: int = 0) -> int:
        at = self._position(slot)
        return default if at is None else int(self._buffer.number(code, at))

    def table(self, slot: int) -> Table | None:
        at = self._position(slot)
        return None if at is None else Table(self._buffer, self._buffer.follow(at))

    def text(self, slot: int) -> bytes | None:
        at = self._position(slot)
        return None if at is None else self._buffer.text_at(self._buffer.follow(at))

    def numbers(self, slot: int, code: str) -> tuple[int, ...]:
        width = struct.calcsize(code)
        start, count = self._vector(slot, width)
        self._buffer.spend(count * width * _PAYLOAD_COST)
        return struct.unpack(f"<{count}{code}", self._buffer.bytes_at(start, count * width))

    def payload(self, slot: int) -> Stored:
        start, count = self._vector(slot, 1)
        self._buffer.spend(count * _PAYLOAD_COST)
        return self._buffer.file.slice(start, count)

    def small_payload(self, slot: int) -> bytes:
        return self._buffer.bytes_at(*self._vector(slot, 1))

    def tables(self, slot: int) -> list[Table]:
        return [Table(self._buffer, at) for at in self._targets(slot)]

    def texts(self, slot: int) -> list[bytes]:
        return [self._buffer.text_at(at) for at in self._targets(slot)]

    def _position(self, slot: int) -> int | None:
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return self._at + offset if offset else None

    def _vector(self, slot: int, width: int) -> tuple[int, int]:
        at = self._position(slot)
        if at is None:
            return 0, 0
        start = self._buffer.follow(at)
        count = self._buffer.number("I", start)
        self._buffer.check(start + 4, count * width)
        return start + 4, count

    def _targets(self, slot: int) -> list[int]:
        start, count = self._vector(slot, 4)
        offsets = struct.unpack(f"<{count}I", self._buffer.bytes_at(start, 4 * count))
        return [start + 4 * index + offset for index, offset in enumerate(offsets)]
