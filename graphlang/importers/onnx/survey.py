"""Finds everything in a model that we cannot run, before any of it is built, so that one error lists it all."""

from collections.abc import Iterable

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from graphlang.importers.onnx import schemas
from graphlang.importers.onnx.table import lookup
from graphlang.importers.onnx.tensors import ELEMENT_TYPES, type_name
from graphlang.ir.builder import MAX_NODES

Key = tuple[str, str, str]
TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype", "output_type"}


def local_functions(model: ModelProto) -> dict[Key, FunctionProto]:
    return {(schemas.domain_of(f.domain), f.name, f.overload): f for f in model.functions}


def key_of(node: NodeProto) -> Key:
    return schemas.domain_of(node.domain), node.op_type, node.overload


class Survey:
    """Each method gives the number of nodes, counting a function's at each call."""

    def __init__(self, model: ModelProto) -> None:
        self.unsupported: list[str] = []
        self.functions = local_functions(model)
        self.sizes: dict[Key, int] = {}
        opsets = schemas.opsets_of(model.opset_import)
        if opsets.get("", 0) > onnx.defs.onnx_opset_version():
            self.unsupported.append(f"opset {opsets['']}, which is newer than onnx {onnx.__version__}")
        if self.graph(model.graph, opsets) > MAX_NODES:
            self.unsupported.append(f"functions that call themselves or expand to more than {MAX_NODES:,} nodes")

    def element_type(self, code: int) -> None:
        if code and code not in ELEMENT_TYPES:
            self.unsupported.append(f"type {type_name(code)}")

    def graph(self, graph: GraphProto, opsets: schemas.Opsets) -> int:
        for value in (*graph.input, *graph.output):
            if (kind := value.type.WhichOneof("value")) not in (None, "tensor_type"):
                self.unsupported.append(f"type {kind.removesuffix('_type')}")
            self.element_type(value.type.tensor_type.elem_type)
        for tensor in graph.initializer:
            self.element_type(tensor.data_type)
        self.unsupported += ["type sparse_tensor"] * len(graph.sparse_initializer)
        return self.nodes(graph.node, opsets)

    def nodes(self, nodes: Iterable[NodeProto], opsets: schemas.Opsets) -> int:
        count = 0
        for node in nodes:
            count += 1 + (self.call(key_of(node)) if key_of(node) in self.functions else self.op(node, opsets))
            for attribute in node.attribute:
                self.element_type(attribute.t.data_type)
                count += self.graph(attribute.g, opsets) if attribute.HasField("g") else 0
        return count

    def call(self, key: Key) -> int:
        if key not in self.sizes:
            self.sizes[key], function = MAX_NODES, self.functions[key]  # what a call from inside it will find
            self.sizes[key] = self.nodes(function.node, schemas.opsets_of(function.opset_import))
        return self.sizes[key]

    def op(self, node: NodeProto, opsets: schemas.Opsets) -> int:
        name = ascii(".".join(filter(None, map(str, key_of(node)[:2]))))[1:-1]
        if (schema := schemas.find(node, opsets)) is None:
            self.unsupported.append(name)
            return 0
        known = [attribute for attribute in node.attribute if attribute.name in schema.attributes]
        for attribute in known:
            self.element_type(attribute.i if attribute.name in TYPE_ATTRIBUTES else 0)
        if entry := lookup(schema):
            self.unsupported += [f"{name} with '{a.name}'" for a in known if a.name not in entry.keywords]
        elif not schemas.is_function(schema) or self.is_built_on_unsupported(schema, node, opsets):
            newest = onnx.defs.get_schema(schema.name, domain=schema.domain)
            self.unsupported.append(f"{name} of opset {opsets[schema.domain]}" if lookup(newest) else name)
        return 0

    def is_built_on_unsupported(self, schema: onnx.defs.OpSchema, node: NodeProto, opsets: schemas.Opsets) -> bool:
        """The inputs' types are not known yet, and seldom change which ops a function uses."""
        if not schema.min_input <= len(node.input) <= schema.max_input:
            return False
        floats = onnx.helper.make_tensor_type_proto(TensorProto.FLOAT, None)
        given = {attribute.name: attribute for attribute in node.attribute if not attribute.ref_attr_name}
        body = schemas.body(schema, opsets, node, given, [floats if name else TypeProto() for name in node.input])
        before = len(self.unsupported)
        if body:
            self.nodes(body.node, {**opsets, **schemas.opsets_of(body.opset_import)})
        found, self.unsupported = self.unsupported[before:], self.unsupported[:before]
        return bool(found)
