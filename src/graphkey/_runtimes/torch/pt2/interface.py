"""What a backend needs to call a program's code: its inputs, outputs and weights, in order."""

import json
from typing import Any, NamedTuple, Self

from graphkey._models.formats.frontend import Traits
from graphkey._models.graph.model import Model, Node
from graphkey._models.identity.digests import Identity
from graphkey._models.identity.leaves import Outlines


class Input(NamedTuple):
    """`kind` is tensor, size (a symbolic integer) or constant. Sizes are numbers or formulas."""

    name: str
    kind: str
    dtype: str = ""
    device: str = ""
    sizes: tuple[int | str, ...] = ()
    strides: tuple[int | str, ...] = ()
    value: Any = None


class Interface(NamedTuple):
    inputs: list[Input]
    outputs: list[str]
    ranges: dict[str, tuple[int | None, int | None]]
    guards: list[str]  # conditions on the inputs, which they call i0, i1 and so on
    in_spec: str
    out_spec: str
    argument_names: list[str]
    obstacle: str  # why it cannot be compiled, if it cannot
    weights: list[list[str]]  # the paths of each, of which a tied one has several
    symbols: dict[str, str]  # graphkey's name for each of torch's
    hints: dict[str, int]  # each symbol's value in the example that it was exported with

    @classmethod
    def decode(cls, text: str | int) -> Self:
        inputs, *rest = json.loads(str(text))
        return cls([Input(*each) for each in inputs], *rest)


class Findings(NamedTuple):
    """What the reader leaves in a model's `origin`."""

    interface: Interface
    paths: dict[Node, list[str]]  # of each weight, by its node
    writes: bool
    devices: set[str]
    dtypes: set[str]


def examine(model: Model) -> Traits:
    """The `code` digest takes weights by their type and shape alone, as compiled code does."""
    findings: Findings = model.origin
    identity = Identity(model, Outlines())
    weights = [findings.paths[n] for n in identity.ordered(identity.layout) if n in findings.paths]
    loops = any("while_loop" in operator.name for operator in identity.operators)
    return Traits(
        told_apart=(),
        stateful=findings.writes,
        hazard="it has a loop with no fixed limit" if loops else "",
        facts={
            "code": identity.fingerprint.model,
            "devices": " ".join(sorted(findings.devices)),
            "has halves": not findings.dtypes.isdisjoint(("float16", "bfloat16")),
            "interface": json.dumps(findings.interface._replace(weights=weights)),
        },
    )
