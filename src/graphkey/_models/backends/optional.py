"""The defaults of what a backend may also define, in groups by their purpose."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from graphkey._base.errors import Cause, UncacheableError
from graphkey._models.backends.request import Request
from graphkey._models.backends.required import Details, Required

if TYPE_CHECKING:
    from pathlib import Path

Recipe = Callable[[Request, "Path"], Details | None]


class Keying(Required):
    """For a compiler that tells more apart than the digests do, or has other targets."""

    # A file with any other quirk gets entries of its own, apart from those of equivalent models.
    overlooked_quirks: Collection[str] = ()

    def needs_names(self, request: Request) -> bool:
        """Whether an option refers to the model's internal names, which then join the key."""
        return False

    def key_revision(self, request: Request) -> int:
        """Raise this for the requests whose earlier entries may be wrong, so that they miss."""
        return 1

    def packed_options(self, options: Any, *, packed: bool) -> Any:
        """The options under the `share_packed` setting. It may be asked of its own result."""
        return options

    def portable_options(self, request: Request) -> Any:
        """The options for an artifact that suits other CPUs too. It may be asked of its own result.

        Raise `UncacheableError` to say why there are none. The entry is then for this hardware.
        """
        if "cpu" in self.target(request.options):
            raise UncacheableError(
                f"the {self.registered_name} backend has no baseline CPU", Cause.HARDWARE
            )
        return request.options


class Planning(Required):
    """For a compiler that knows what a build takes and gains, or has several ways to one."""

    def recipes(self, request: Request) -> Iterable[Recipe]:
        """Ways to build, best first. The first whose artifact loads is kept."""
        return [self.build]

    def cost(self, request: Request) -> tuple[int, int]:
        """The bytes of disk and of memory that the leanest recipe will take."""
        return 0, 0

    def why_pointless(self, request: Request) -> str:
        """Why an entry would gain nothing, if so. It may be asked before the digests are known."""
        return ""

    def plain_seconds(
        self, request: Request, details: Details, built: float, loaded: float
    ) -> float:
        """What a start with no cache would take, given the seconds of the build and of a load."""
        return float(details.get("plain_seconds", built + loaded))


class Proving(Required):
    """Runs an artifact beside what its build gave to `request.prove_against`, or a `reference`."""

    # Their artifacts are known to come out wrong, so they are stored only once proved.
    suspect_operators: Collection[str] = ()

    def reference(self, request: Request) -> Any:
        """The model as it runs uncompiled. It also serves when nothing can be compiled."""
        return None

    def describe_ports(self, loaded: Any) -> object:
        """The names and types of the inputs and outputs, which saving must not change."""
        return None

    def probe(self, request: Request, fresh: Any, stored: Any) -> str | None:
        """Compare two loaded models in its own way, and not by `run` on made-up inputs.

        Empty if they agree, how they differ if they do, and None if they cannot be run.
        """
        raise NotImplementedError


class Exporting(Required):
    """For artifacts that are deployed without graphkey, and for `run --record`."""

    def export_options(self, options: Any) -> Any:
        return options

    def how_to_load(self, details: Details) -> str:
        """A note for whoever deploys the artifact."""
        return ""

    def load_settings(self, details: Details) -> Mapping[str, Any]:
        """The same for a program to read, as JSON."""
        return {}

    def written_options(self, options: Any) -> Mapping[str, Any]:
        """What `parse_options` would make these of, as values that TOML can hold."""
        return dict(options)


class Splitting(Required):
    """For models in pieces."""

    def supports(self, domain: str, operator: str) -> bool:
        """Whether to offer the compiler an operator."""
        return domain == "" and "onnx" in self.formats

    def piece_options(self, options: Any, *, own_threads: bool) -> Any:
        """The options for one piece among many. Only the largest may start threads of their own."""
        return options

    def keep(self, request: Request, array: Any) -> Any:
        """An input that every run will get, in the form that is cheapest to pass to `run`."""
        return array

    def run_piece(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As `run`, but the outputs may stay on the device, for the next piece to read."""
        return self.run(request, loaded, inputs)


class Sampling(Required):
    """For `graphkey selftest`."""

    def sample_options(self) -> Mapping[str, Mapping[str, Any]]:
        """The options that choose each device or provider of this machine, by its name."""
        return {"cpu": {}}

    def other_option(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """One more option, which changes the key and not the result."""
        return {"selftest": "1"}

    def save_sample(self, folder: Path, w: Any, factor: float) -> Path | None:
        """A model of `relu(x @ w) * factor` for 2 rows, in its own format. None for one in ONNX."""
        return None
