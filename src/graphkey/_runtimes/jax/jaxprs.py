"""The short key: a digest of all that JAX reads to lower a jaxpr. What is not known is refused."""

import dataclasses
import enum
import functools
import re
from collections.abc import Mapping
from typing import Any

import jax
import ml_dtypes
import numpy as np
from jax._src import array, config, core

from graphkey._runtimes.jax import primitives
from graphkey._runtimes.jax.library import FOLDERS
from graphkey.plugin import Cause, UncacheableError, environment, hex_digest
from graphkey.plugin.code import package_digest

_PLAIN = frozenset({bool, int, str, bytes, type(None)})
_SLOTS = ("all slots",)
# JAX's values that never change, by their classes' names, with what each holds. Their text is keyed
# too. Its enums, named tuples and frozen dataclasses need no line.
_FIELDS = {
    "AbstractMesh": ("axis_sizes", "axis_names", "axis_types", "abstract_device"),
    "AbstractToken": (),
    "AutoLayoutSingleton": (),
    "AxisEnv": _SLOTS,
    "Client": ("platform", "platform_version"),
    "Device": ("platform", "device_kind", "id", "process_index"),
    "Either": ("is_right", "val"),
    "FTFiltered": ("val",),
    "FTSingleton": ("val",),
    "FTStatic": ("val",),
    "FTTuple": ("elts",),
    "JaxprEqnContext": _SLOTS,
    "KeyTy": ("_impl",),
    "Layout": ("major_to_minor", "tiling"),
    "ManualAxisType": _SLOTS,
    "Mesh": ("abstract_mesh", "_flat_devices_tuple"),
    "NamedSharding": ("mesh", "spec", "memory_kind", "_logical_device_ids"),
    "GSPMDSharding": ("_device_assignment", "memory_kind"),
    "P": ("_partitions", "unreduced", "reduced"),
    "PartitionSpec": ("_partitions", "unreduced", "reduced"),
    "ShapedArray": _SLOTS,
    "SingleDeviceSharding": ("_device", "memory_kind"),
    "UnconstrainedSingleton": (),
    "UnspecifiedValue": (),
}
_DERIVED_SLOTS = ("__weakref__", "_stripped_weak_type", "_hash")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_JAXPRS = ("Jaxpr", "ClosedJaxpr")
_TYPED_NUMBERS = ("TypedInt", "TypedFloat", "TypedComplex")
_MOST_REMEMBERED = 10_000
_remembered: dict[int, tuple[Any, str]] = {}  # each value stays alive, so that its id stays its own


def short_key(arguments: Mapping[str, Any]) -> str:
    """`arguments` are those of JAX's `lower_jaxpr_to_module`. Raises UncacheableError."""
    spelling = _Spelling()
    parts = {
        "libraries": _libraries(),
        "settings": spelling.of(tuple(config.config.values.values())),
        "settings' names": " ".join(config.config._value_holders),
        "context": spelling.of(config.trace_context()),
        "variables": str(environment("JAX_", "XLA_", "TPU_", "LIBTPU_")),
        "devices": _devices(arguments["backend"]),
        "arguments": spelling.of(dict(arguments)),
    }
    return hex_digest(ascii(parts).encode())


class _Spelling:
    """JAX lowers an object that it meets twice only once, so the text says which are the same."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._alive: list[Any] = []

    def of(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if known := _remembered.get(id(value)):
            return known[1]
        if kind is tuple or kind is list:
            return f"({','.join(map(self.of, value))})"
        if kind is dict:
            return f"{{{self.of(tuple(value.items()))}}}"
        if kind is frozenset or kind is set:
            return f"set({','.join(sorted(map(self.of, value)))})"
        if kind is float or kind is complex:
            return np.array(value).tobytes().hex() + "f"
        if kind is np.ndarray or isinstance(value, np.generic):
            return self._array(value)
        if isinstance(value, np.dtype):
            return _remember(value, f"dtype {value!r} {value.str}")
        if kind.__module__.partition(".")[0] in ("jax", "jaxlib"):
            return self._of_jaxs(value)
        raise _unknown(value)

    def _of_jaxs(self, value: Any) -> str:
        kind = type(value)
        name = kind.__name__
        if name in _JAXPRS:
            return self._seen_before(value) or self._jaxpr(value)
        if name in _TYPED_NUMBERS:
            return f"{name} {value.dtype} {self.of(kind.__bases__[0](value))}"
        if name == "TypedNdArray":
            return f"weak {value.weak_type} {self._array(value)}"
        if kind is array.ArrayImpl:
            return self._seen_before(value) or self._array(value._value)
        if name == "PRNGKeyArray":
            return f"keys {self.of((value._impl, value._base_array))}"
        if name == "DeviceList":
            return self.of(tuple(value))
        if name == "FrozenDict":
            return self.of(dict(value))
        if isinstance(value, core.Primitive) or primitives.is_a_generator(value):
            return _remember(value, f"{name} {primitives.name_of(value)}")
        if isinstance(value, enum.Enum):
            return _remember(value, f"{name}.{value.name}")
        if name in _FIELDS:
            held = self.of(_held_by(value, _FIELDS[name]))
            said = _ADDRESS.sub("", repr(value))
            return _remember(value, hex_digest(ascii((name, held, said)).encode())[:32])
        if isinstance(value, tuple):
            return f"{name}{self.of(tuple(value))}"
        if dataclasses.is_dataclass(value) and vars(kind)["__dataclass_params__"].frozen:
            fields_held = [getattr(value, each.name) for each in dataclasses.fields(value)]
            return f"{name}{self.of(fields_held)}"
        raise _unknown(value)

    def _seen_before(self, value: Any) -> str:
        if id(value) in self._numbers:
            return f"#{self._numbers[id(value)]}"
        self._numbers[id(value)] = len(self._numbers)
        self._alive.append(value)
        return ""

    def _array(self, value: Any) -> str:
        if value.ndim and (number := self._seen_before(value)):
            return number
        if value.dtype.hasobject:
            raise _unknown(value)
        # What is repeated along an axis becomes a broadcast, and may be far too large to spell out.
        repeated = [step == 0 for step in value.strides]
        data = np.asarray(value)[(*(slice(1 if each else None) for each in repeated), ...)]
        content: Any = np.ascontiguousarray(data).reshape(-1).view(np.uint8) if data.nbytes else b""
        return f"array {self.of(value.dtype)} {value.shape} {repeated} {hex_digest(content)}"

    def _jaxpr(self, whole: Any) -> str:
        consts = self.of(getattr(whole, "consts", ()))
        if type(whole).__name__ == "ClosedJaxpr":
            return f"closed {consts} {self.of(whole.jaxpr)}"
        places: dict[int, int] = {}

        def defined(variables: Any) -> str:
            for each in variables:
                places[id(each)] = len(places)
            return self.of([each.aval for each in variables])

        def used(atoms: Any) -> list[Any]:
            return [
                self.of((each.val, each.aval)) if type(each) is core.Literal else places[id(each)]
                for each in atoms
            ]

        lines = [consts, defined(whole.constvars), defined(whole.invars), self.of(whole.effects)]
        for equation in whole.eqns:
            lines.append(f"{self._operation(equation)} {used(equation.invars)}")
            lines.append(defined(equation.outvars))
        lines.append(str(used(whole.outvars)))
        return hex_digest("\n".join(lines).encode(errors="backslashreplace"))

    def _operation(self, equation: Any) -> str:
        primitive = self.of(equation.primitive)
        unread = primitives.UNREAD.get(equation.primitive.name, ())
        parameters = [
            f"{name}={self._seen_before(value) if name in unread else self.of(value)}"
            for name, value in equation.params.items()
        ]
        effects = self.of(equation.effects) if equation.effects else ""
        return f"{primitive} {parameters} {self.of(equation.ctx)} {effects}"


def _remember(value: Any, text: str) -> str:
    if len(_remembered) > _MOST_REMEMBERED:
        _remembered.clear()
    _remembered[id(value)] = value, text
    return text


def _unknown(value: Any) -> UncacheableError:
    return UncacheableError(f"it has a `{type(value).__name__}`, which is not covered", Cause.STEP)


def _held_by(value: Any, fields: tuple[str, ...]) -> list[Any]:
    if fields is not _SLOTS:
        return [getattr(value, name) for name in fields]
    slots = (name for name in type(value).__slots__ if name not in _DERIVED_SLOTS)
    return [getattr(value, name, None) for name in slots]


def _devices(backend: Any) -> str:
    """Some rules ask which card they write for."""
    kinds = (
        (each.device_kind, getattr(each, "compute_capability", "")) for each in backend.devices()
    )
    return str(sorted(set(kinds)))


@functools.cache
def _libraries() -> str:
    """JAX's by their files, which may have been edited where they are installed."""
    digests = [package_digest(folder, (".py",), ("experimental", "pallas")) for folder in FOLDERS]
    return " ".join([*digests, jax.__version__, np.__version__, ml_dtypes.__version__])
