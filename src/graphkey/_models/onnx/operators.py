"""What graphkey knows about ONNX's operators."""

import functools
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from graphkey._models.graph.model import ABSENT, Attribute, Operator, OperatorId, Value

STANDARD_DOMAINS = frozenset({"", "ai.onnx.ml"})

_RANDOM = frozenset(
    {
        ("", name)
        for name in """RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli
            Multinomial""".split()
    }
    | {
        ("com.microsoft", name)
        for name in "BiasDropout BitmaskDropout BitmaskBiasDropout Sampling".split()
    }
)


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def make_operator(
    key: OperatorId,
    version: int,
    attributes: Iterable[Attribute],
    *,
    omitted_inputs: int = 0,
    training: bool = False,
) -> Operator:
    domain, name, overload = key
    ordered = sorted(attributes, key=lambda attribute: attribute.name)
    restated = [a for a in ordered if _is_default(domain, name, version, a)]
    # A seed that a function takes from its caller may turn out to be absent.
    seeded = any(a.name == "seed" and a.kind != "reference" for a in ordered)
    return Operator(
        domain,
        name,
        version,
        tuple(a for a in ordered if a not in restated) if restated else tuple(ordered),
        overload,
        restated_defaults=tuple(restated),
        omitted_inputs=omitted_inputs,
        draws=(training or (domain, name) in _RANDOM) and not seeded,
        binds_by_name=domain not in STANDARD_DOMAINS,
    )


def is_random(operator: Operator) -> bool:
    """With a seed or without."""
    return (operator.domain, operator.name) in _RANDOM


def dropout_may_train(inputs: Sequence[Value]) -> bool:
    if len(inputs) < 3 or inputs[2] is ABSENT:
        return False
    mode = inputs[2].tensor
    return mode is None or mode.data.size != 1 or mode.data.whole() != b"\0"


def is_pure(operator: Operator, inputs: Sequence[Value]) -> bool:
    """Whether equal inputs are known to give equal outputs, apart from what subgraphs do."""
    if operator.domain not in STANDARD_DOMAINS or is_random(operator):
        return False
    if operator.name == "Dropout":
        testing = any(a.name == "is_test" and a.values != (0,) for a in operator.attributes)
        return not dropout_may_train(inputs) and (operator.version >= 7 or testing)
    return operator.name in _table()["operators"][operator.domain]


def standard_names() -> set[str]:
    return {name for domain in STANDARD_DOMAINS for name in _table()["operators"][domain]}


@functools.cache
def _table() -> Any:
    """Each standard operator's attribute defaults, as [first opset, last opset, kind, values].

    Digests depend on it, so it is frozen: scripts/operator_table.py says what may change.
    """
    with open(os.path.join(os.path.dirname(__file__), "operators.json"), "rb") as file:
        return json.load(file)


def _is_default(domain: str, name: str, version: int, attribute: Attribute) -> bool:
    spans = _table()["operators"].get(domain, {}).get(name, {}).get(attribute.name, ())
    for first, last, kind, values in spans:
        spelled = f"{attribute.kind}[]" if attribute.is_list else attribute.kind
        if first <= version <= last and kind == spelled:
            expected = [value.encode() for value in values] if attribute.kind == "bytes" else values
            return list(attribute.values) == list(expected)
    return False
