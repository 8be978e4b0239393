"""What graphkey needs from a compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from graphkey._backends import keying
from graphkey._backends.hardware import cpu, float_mode
from graphkey._backends.request import Request
from graphkey._base.errors import UncacheableError

if TYPE_CHECKING:
    from pathlib import Path

Details = dict[str, Any]
Made = Details | tuple[Details, Any] | None
Recipe = Callable[[Request, "Path"], Made]


class Cost(NamedTuple):
    """Estimates, in bytes. A backend may return a plain pair in its place."""

    disk: int = 0  # of the artifact
    memory: int = 0  # at the build's peak; leave it 0 if a bypass would take as much


class Backend(ABC):
    """Subclass this and name the class in the `graphkey.backends` entry point group.

    Four methods are required. docs/writing-a-backend.md says what each does, and what happens
    if it raises `UncacheableError`.
    """

    formats: tuple[str, ...] = ("onnx",)
    registered_name = ""  # its entry point's, set by graphkey
    # A file with any other quirk gets entries of its own, apart from those of equivalent models.
    overlooked_quirks: Collection[str] = ()
    # Their artifacts are known to come out wrong, so they are stored only once proved.
    suspect_operators: Collection[str] = ()
    # Whether `load_plain` gives a slow reference to check against, and not a compiled model.
    plain_is_reference = False
    # Whether `load` takes its folder as text, which spares a hit the import of pathlib.
    loads_from_text = False

    option_text = staticmethod(keying.option_text)
    keyed_environment = staticmethod(keying.environment)

    @abstractmethod
    def version(self) -> str:
        """The compiler's version. It is asked on every hit, so it must be quick."""

    @abstractmethod
    def build(self, request: Request, folder: Path) -> Made:
        """Compile into the empty `folder`, and return details, which are kept as JSON for `load`.

        Return `(details, fresh)`, with the compiled model that was saved, to have the artifact
        run beside it before it is stored.
        """

    @abstractmethod
    def load(self, request: Request, folder: Path, details: Details) -> Any:
        """Load from `folder` alone, without changing it."""

    @abstractmethod
    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run what `load` returned, and give its outputs by name."""

    # Its part of the key.

    def parse_options(self, options: Mapping[str, Any]) -> Any:
        """Check the caller's options. The other methods get what this returns."""
        return dict(options)

    def packed_options(self, options: Any, *, packed: bool) -> Any:
        """The options under the `share_packed` setting. It may be asked of its own result."""
        return options

    def portable_options(self, request: Request) -> Any:
        """The options for an artifact that suits other CPUs too. It may be asked of its own result.

        Raise `UncacheableError` to say why there are none. The entry is then for this hardware.
        """
        if "cpu" in self.target(request.options):
            raise UncacheableError(f"the {self.registered_name} backend has no baseline CPU")
        return request.options

    def written_options(self, options: Any) -> Mapping[str, Any]:
        """What `parse_options` would make these of, as values that TOML can hold."""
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

    def needs_names(self, request: Request) -> bool:
        """Whether an option refers to the model's internal names, which then join the key."""
        return False

    def key_revision(self, request: Request) -> int:
        """Raise this for the requests whose earlier entries may be wrong, so that they miss."""
        return 1

    # Building and checking.

    def recipes(self, request: Request) -> Iterable[Recipe]:
        """Ways to build, best first. The first whose artifact loads is kept."""
        return [self.build]

    def cost(self, request: Request) -> Cost:
        """What the leanest recipe will take. A build that cannot succeed is not begun."""
        return Cost()

    def why_pointless(self, request: Request) -> str:
        """Why an entry would gain nothing, if so. It may be asked before the digests are known."""
        return ""

    def plain_seconds(
        self, request: Request, details: Details, built: float, loaded: float
    ) -> float:
        """What a start with no cache would take, given the seconds of the build and of a load."""
        return float(details.get("plain_seconds", built + loaded))

    def load_plain(self, request: Request) -> Any:
        """Load with no artifact, for a runtime that can. Else a bypass builds a private one."""
        return NotImplemented

    def describe_ports(self, loaded: Any) -> object:
        """The names and types of the inputs and outputs, which saving must not change."""
        return None

    def probe(self, request: Request, fresh: Any, stored: Any) -> str | None:
        """Compare two loaded models in its own way, and not by `run` on made-up inputs.

        Empty if they agree, how they differ if they do, and None if they cannot be run.
        """
        raise NotImplementedError

    def export_options(self, options: Any) -> Any:
        """The options for an artifact that is to be deployed without graphkey."""
        return options

    def how_to_load(self, details: Details) -> str:
        """A note for whoever deploys the artifact without graphkey."""
        return ""

    def load_settings(self, details: Details) -> Mapping[str, Any]:
        """The same for a program to read, as JSON."""
        return {}

    # Models in pieces.

    def supports(self, domain: str, operator: str) -> bool:
        """Whether to offer the compiler an operator."""
        return domain == ""

    def piece_options(self, options: Any, *, own_threads: bool) -> Any:
        """The options for one piece among many. Only the largest may start threads of their own."""
        return options

    def keep(self, request: Request, array: Any) -> Any:
        """An input that every run will get, in the form that is cheapest to pass to `run`."""
        return array

    def run_piece(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As `run`, but the outputs may stay on the device, for the next piece to read."""
        return self.run(request, loaded, inputs)
