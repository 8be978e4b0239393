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
    {"torch": "graphkey._runtimes.torch.jit:Torch", "jax": "graphkey._runtimes.jax.jit:Jax"},
)


class Jit(ABC):
    """Name a subclass in the `graphkey.jits` entry point group, for `warm` and `selftest`."""

    @abstractmethod
    def replay(self, path: Path, act: Act) -> Outcome[Any]:
        """Make the job again whose `write_down` wrote this file, and give it to `act`."""

    @abstractmethod
    def devices(self) -> Sequence[str]:
        """Those that this machine has."""

    @abstractmethod
    def run_sample(self, device: str, sample: Mapping[str, Any], *, hooked: bool) -> Any:
        """`relu(x @ w) * factor` of the sample's values, as an array, compiled anew.

        With its `other_option` set, the compiler is to get an option that changes the key.
        """


def find_jit(name: str) -> Jit:
    try:
        return cast(Jit, JITS.make(name))
    except ImportError as error:
        raise missing_extra(f"compiling for {name}", name) from error
