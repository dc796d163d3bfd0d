"""A model as text, one node a line. Spans point into it, so that errors and the viewer name the ONNX node."""

from collections.abc import Iterable

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from graphlang.importers.onnx.tensors import type_name
from graphlang_grammar import Source, Span

MAX_SHOWN = 60  # characters of an attribute


class Listing:
    def __init__(self, name: str, model: ModelProto) -> None:
        self.lines: list[str] = []
        self.length = 0
        self.places: dict[int, tuple[object, int, int]] = {}  # by id; holding the message keeps its id its own
        self.graph(model.graph, 0)
        for function in model.functions:
            self.line(function, 0, f"function {function.name}({_names(function.input)})")
            self.nodes(function.node, 1)
        self.source = Source(name, "\n".join(self.lines))

    def span(self, message: object) -> Span | None:
        """None for a node of one of ONNX's own functions."""
        place = self.places.get(id(message))
        return Span(self.source, *place[1:]) if place else None

    def line(self, message: object, depth: int, text: str) -> None:
        self.lines.append("  " * depth + (text if text.isprintable() else ascii(text)[1:-1]))
        self.places[id(message)] = message, self.length + 2 * depth, self.length + len(self.lines[-1])
        self.length += len(self.lines[-1]) + 1

    def graph(self, graph: GraphProto, depth: int) -> None:
        for value in graph.input:
            self.line(value, depth, f"input {_typed(value)}")
        for tensor in graph.initializer:
            self.line(tensor, depth, f"initializer {tensor.name}: {type_name(tensor.data_type)}{list(tensor.dims)}")
        self.nodes(graph.node, depth)
        for value in graph.output:
            self.line(value, depth, f"output {_typed(value)}")

    def nodes(self, nodes: Iterable[NodeProto], depth: int) -> None:
        for node in nodes:
            arguments = _names([*node.input, *(f"{a.name}={_shown(a)}" for a in node.attribute)])
            self.line(node, depth, f"{_names(node.output)} = {node.op_type}({arguments})")
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.line(attribute, depth + 1, f"{attribute.name}:")
                    self.graph(attribute.g, depth + 2)


def _names(names: Iterable[str]) -> str:
    return ", ".join(str(name) or "_" for name in names)


def _typed(value: ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    dims = ", ".join(str(d.dim_value if d.HasField("dim_value") else d.dim_param or "?") for d in tensor.shape.dim)
    return f"{value.name}: {type_name(tensor.elem_type)}[{dims}]" if tensor.HasField("shape") else str(value.name)


def _shown(attribute: AttributeProto) -> str:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    if attribute.type == AttributeProto.TENSOR:
        return f"{type_name(attribute.t.data_type)}{list(attribute.t.dims)}"
    if attribute.type == AttributeProto.FLOAT:
        return f"{attribute.f:.7g}"
    if attribute.type not in (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRING):
        return "..."
    text = repr(onnx.helper.get_attribute_value(attribute)).removeprefix("b")
    return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "..."
