"""What graphkey needs from a compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from graphkey._backends.hardware import cpu
from graphkey._backends.request import Request
from graphkey._base.paths import as_path
from graphkey._frontends.source import Source
from graphkey._keys.key import option_text

if TYPE_CHECKING:
    from pathlib import Path

Details = dict[str, Any]
Runner = Callable[[Any, Mapping[str, Any]], dict[str, Any]]
Recipe = Callable[[Request, "Path"], Details | None]


class Backend(ABC):
    """Subclass this and name the class in the `graphkey.backends` entry point group.

    Any method may raise `UncacheableError` to bypass the cache with a reason.
    """

    formats: tuple[str, ...] = ("onnx",)

    @abstractmethod
    def version(self) -> str:
        """The compiler's version. It is asked on every hit, so it must be quick."""

    @abstractmethod
    def build(self, request: Request, folder: Path) -> Details | None:
        """Compile into the empty `folder`. What this returns is kept as JSON for `load`."""

    @abstractmethod
    def load(self, request: Request, folder: Path, details: Details) -> Any:
        """Load from `folder` alone, without changing it."""

    @abstractmethod
    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run what `load` returned, and give its outputs by name."""

    def target(self, options: Any) -> Mapping[str, str]:
        """The hardware that the artifact is for."""
        return cpu()

    def keyed_options(self, options: Any) -> Mapping[str, str]:
        """The options that can change the artifact."""
        return {name: option_text(value) for name, value in options.items()}

    def parse_options(self, options: Mapping[str, Any]) -> Any:
        """Check the caller's options. The other methods get what this returns."""
        return dict(options)

    def needs_names(self, request: Request) -> bool:
        """Whether an option refers to the model's internal names, which then join the key."""
        return False

    def supports(self, domain: str, operator: str) -> bool:
        """Whether to offer the compiler an operator when a model is split into pieces."""
        return domain == ""

    def keep(self, request: Request, array: Any) -> Any:
        """An input that every run will get, in the form that is cheapest to pass to `run`."""
        return array

    def how_to_load(self, details: Details) -> str:
        """A note for whoever deploys the artifact without graphkey."""
        return ""

    def recipes(self, request: Request) -> Iterable[Recipe]:
        """Ways to build, best first. The first whose artifact loads is kept."""
        return [self.build]

    def load_plain(self, request: Request) -> Any:
        """Load with no artifact, for a runtime that can. Else a bypass builds a private one."""
        return NotImplemented

    def _load_unreadable(self, source: Source, options: Any) -> tuple[Any, Runner] | None:
        """A model that graphkey cannot read, if the runtime takes it, and how to run that."""
        return None

    def _run_keeping(
        self, request: Request, loaded: Any, inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """As `run`, but the outputs may stay on the device, for the next piece to read."""
        return self.run(request, loaded, inputs)

    def _load_at(self, request: Request, folder: str, details: Details) -> Any:
        return self.load(request, as_path(folder), details)
