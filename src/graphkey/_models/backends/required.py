"""What graphkey needs from a compiler of models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from graphkey._base.errors import Cause, UncacheableError
from graphkey._base.hardware import cpu, float_mode
from graphkey._core import keying
from graphkey._models.backends.request import Request

if TYPE_CHECKING:
    from pathlib import Path

Details = dict[str, Any]


class Required(ABC):
    """What every backend has."""

    # With "unread" among them, it is offered a model with a broken tensor, and an empty summary.
    formats: tuple[str, ...] = ("onnx",)
    registered_name = ""  # its entry point's, set by graphkey

    option_text = staticmethod(keying.option_text)
    keyed_environment = staticmethod(keying.environment)

    @abstractmethod
    def version(self) -> str:
        """The compiler's version. It is asked on every hit, so it must be quick."""

    @abstractmethod
    def build(self, request: Request, folder: Path) -> Details | None:
        """Compile into the empty `folder`, and return details, kept as JSON for `load`."""

    @abstractmethod
    def load(self, request: Request, folder: Path, details: Details) -> Any:
        """Load from `folder` alone, without changing it."""

    @abstractmethod
    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run what `load` returned, and give its outputs by name."""

    def load_plain(self, request: Request) -> Any:
        """Load with no artifact, for a runtime that can. Else a bypass builds a private one."""
        raise UncacheableError("it loads nothing but an artifact", Cause.OPTIONS)

    def parse_options(self, options: Mapping[str, Any]) -> Any:
        """Check the caller's options. The other methods get what this returns."""
        return dict(options)

    def keyed_model(self, request: Request) -> Mapping[str, str]:
        """The components that stand for the model. `model` must be one."""
        summary = request.summary
        return {"model": summary.model} | ({"sharing": summary.sharing} if summary.sharing else {})

    def keyed_options(self, options: Any) -> Mapping[str, str]:
        """The options that can change the artifact."""
        return {name: self.option_text(value) for name, value in options.items()}

    def target(self, options: Any) -> Mapping[str, str]:
        """The hardware that the artifact is for."""
        return cpu() | float_mode()
