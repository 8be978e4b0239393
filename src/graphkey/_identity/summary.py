"""What the cache needs to know of a model: small enough to remember, so a hit reads no graph."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    from graphkey._identity.digests import Identity


class Summary(NamedTuple):
    structure: str
    computation: str
    model: str
    format: str
    ir_version: int
    input_shapes: dict[str, list[int | str | None] | None]
    optional_inputs: list[str]
    outputs: list[str]
    output_dtypes: list[str]
    metadata: dict[str, Any]
    operators: list[str]
    node_count: int
    weight_bytes: int
    draws: bool
    irregular: bool

    @classmethod
    def of(cls, identity: "Identity") -> Self:
        model, graphs, digests = identity.model, identity.graphs, identity.fingerprint
        return cls(
            structure=digests.structure,
            computation=digests.computation,
            model=digests.model,
            format=model.format,
            ir_version=model.ir_version,
            input_shapes={
                port.value.name: None if port.type.shape is None else list(port.type.shape)
                for port in model.graph.inputs
            },
            optional_inputs=[port.value.name for port in model.graph.inputs if port.default],
            outputs=[port.value.name for port in model.graph.outputs],
            output_dtypes=[port.type.dtype for port in model.graph.outputs],
            metadata=dict(model.metadata),
            operators=sorted(set(map(str, identity.operators))),
            node_count=sum(len(graph.nodes) for graph in graphs),
            weight_bytes=sum(tensor.data.size for graph in graphs for tensor in graph.tensors()),
            draws=identity.draws,
            irregular=model.irregular,
        )
