"""The native objects whose state can be told as text. That of any other is not known."""

from collections.abc import Callable
from typing import Any

from graphkey._identity import looking


def _of_a_time(value: Any) -> str | None:
    """A zone other than a fixed one is an object of its own."""
    zone = value.tzinfo
    is_fixed = zone is None or looking.name_of(type(zone)) == ("datetime", "timezone")
    return repr(value) if is_fixed else None


def _of_a_getter(value: Any) -> str | None:
    arguments = value.__reduce__()[1]
    is_plain = all(type(each) in (str, int, bool, float) for each in arguments)
    return repr(value) if is_plain else None


def _of_a_match(value: Any) -> str | None:
    if type(value.string) not in (str, bytes):
        return None
    return ascii((text_of(value.re), value.string, value.regs, value.pos, value.endpos))


_BY_NAME: dict[str, Callable[[Any], str | None]] = {
    **dict.fromkeys(
        """builtins.bytearray datetime.date datetime.timedelta datetime.timezone decimal.Decimal
        array.array""".split(),
        repr,
    ),
    **dict.fromkeys(("datetime.datetime", "datetime.time"), _of_a_time),
    **dict.fromkeys(("operator.attrgetter", "operator.itemgetter"), _of_a_getter),
    "re.Pattern": lambda value: ascii((value.pattern, value.flags)),
    "re.Match": _of_a_match,
    "_struct.Struct": lambda value: ascii(value.format),
}
_verdicts: dict[int, tuple[type, Callable[[Any], str | None] | None]] = {}


def text_of(value: Any) -> str | None:
    """None for an object of any other class, a subclass too."""
    kind = type(value)
    if id(kind) not in _verdicts:
        _verdicts[id(kind)] = kind, _teller_for(kind)
    teller = _verdicts[id(kind)][1]
    return teller(value) if teller else None


def _teller_for(kind: type) -> Callable[[Any], str | None] | None:
    module, name = looking.name_of(kind)
    if module == "numpy.dtypes":
        return lambda value: f"{value!r} {value.str}"
    return _BY_NAME.get(f"{module}.{name}") if looking.is_in_its_module(kind) else None
