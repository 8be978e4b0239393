"""A compiler that works inside a running program, where there is no model's file to name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from graphkey._base.errors import missing_extra
from graphkey._base.plugins import Plugins
from graphkey._core.job import AnyJob
from graphkey._core.outcome import Outcome

if TYPE_CHECKING:
    from pathlib import Path

Act = Callable[[AnyJob[Any]], Outcome[Any]]
JITS = Plugins(
    "compiler",
    "graphkey.jits",
    {
        name: f"graphkey._runtimes.{name}.jit:{name.title()}"
        for name in ("torch", "jax", "triton", "extension", "numba")
    },
)


class Jit(ABC):
    """Name a subclass in the `graphkey.jits` entry point group, for `warm` and `selftest`."""

    def replay(self, path: Path, act: Act) -> Outcome[Any]:
        """Make the job again whose `write_down` wrote this file, and give it to `act`."""
        from graphkey._core.carrying import carried

        return act(carried(path))

    @abstractmethod
    def devices(self) -> Sequence[str]:
        """Those that this machine has."""

    def run_sample(self, device: str, sample: Mapping[str, Any], *, hooked: bool) -> Any:
        """`relu(x @ w) * factor` of the sample's values, as an array, compiled anew.

        With its `other_option` set, the compiler is to get an option that changes the key.
        """
        raise NotImplementedError

    def programs(self, device: str) -> Mapping[str, Sequence[str]]:
        """Whole programs by name, as Python's arguments. Each prints a JSON list of numbers."""
        return {}


def find_jit(name: str) -> Jit:
    try:
        return cast(Jit, JITS.make(name))
    except ImportError as error:
        raise missing_extra(f"compiling for {name}", name) from error
