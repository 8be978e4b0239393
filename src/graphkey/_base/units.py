"""Sizes, durations and shapes, as people type and read them."""

import operator
import re
from collections.abc import Iterable

from graphkey._base.errors import UsageError

_AMOUNT = r"\s*(\d[\d_]{0,24}(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*"
_SIZE_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    )
    for name in names.split()
}


def parse_size(value: object) -> int:
    match = re.fullmatch(_AMOUNT, str(value).lower())
    if not match or match[2] not in _SIZE_UNITS:
        raise UsageError(f"{value!r} is not a size. Write it like 10G, 10 GB or 500MiB.")
    return round(float(match[1].replace("_", "")) * _SIZE_UNITS[match[2]])


def parse_seconds(value: object) -> float:
    match = re.fullmatch(_AMOUNT, str(value).lower())
    if not match or (match[2] or "s") not in _SECONDS:
        raise UsageError(f"{value!r} is not a duration. Write it like 90s, 12h or 30d.")
    return float(match[1].replace("_", "")) * _SECONDS[match[2] or "s"]


def parse_flag(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise UsageError(f"{value!r} is neither on nor off. Write 1 or 0.")
    return text in ("1", "true", "yes", "on")


def parse_shape(value: str | Iterable[int]) -> tuple[int, ...]:
    try:
        if isinstance(value, str):
            text = value.strip()
            if text[:1] + text[-1:] in ("[]", "()"):
                text = text[1:-1].strip().removesuffix(",")
            elif not text:
                raise ValueError(value)
            parts = re.split(r"\s*[xX,*\u00d7]\s*|\s+", text) if text else []
            shape = tuple(map(int, parts))
        else:
            shape = tuple(map(operator.index, value))
        if not all(0 <= size < 2**63 for size in shape):
            raise ValueError(value)
    except (ValueError, TypeError):
        raise UsageError(
            f"{value!r} is not a shape. Write whole numbers like 1x3x8, 1,3,8 or [1, 3, 8]."
        ) from None
    return shape


def format_shape(shape: Iterable[object]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "[]"


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def format_seconds(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
