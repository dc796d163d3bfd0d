"""Walks a model: its inputs, its nodes in order, its subgraphs and the functions that it calls.

The modules of ops are imported here so that they fill the table in `table.py`.
"""

import functools
import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from graphlang.dims import MAX_DIM, Dim, Symbol, dim
from graphlang.errors import CompileError
from graphlang.files import MAX_MODEL_BYTES, read_bounded
from graphlang.importers.building import sizes_as_tensor
from graphlang.importers.core import Importer, refuse
from graphlang.importers.onnx import arithmetic, control, indexing, reductions, schemas, shapes  # noqa: F401
from graphlang.importers.onnx.listing import Listing
from graphlang.importers.onnx.survey import Survey, key_of, local_functions
from graphlang.importers.onnx.table import lookup
from graphlang.importers.onnx.tensors import ELEMENT_TYPES, decode, dtype_of
from graphlang.ir.builder import BODY_STEPS, Builder
from graphlang.ir.graph import Graph
from graphlang.ir.names import distinct, identifier
from graphlang.ir.node import Node
from graphlang.ir.types import MAX_RANK
from graphlang.ops.known import known_elements
from graphlang.ops.table import Value
from graphlang.ops.values import array
from graphlang_runtime.dtypes import F32, I64

# Nothing vouches for the file, so a value that no check foresaw must still end in one of our errors.
MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)
Inputs = Sequence[Node | None]


def read_model(path: Path, entry: str | None) -> Graph:
    try:
        with path.open("rb") as file:
            model = ModelProto.FromString(read_bounded(file, MAX_MODEL_BYTES))
    except (OSError, ValueError, DecodeError) as error:
        raise CompileError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not an ONNX model')}") from None
    if not model.HasField("graph") or not model.opset_import:
        raise CompileError(f"cannot read {path}: it is not a whole ONNX model")
    if entry not in (None, "main", model.graph.name):
        raise CompileError(f"{path} has no graph '{entry}'")
    importer = None
    try:
        refuse(path, Survey(model).unsupported)
        importer = Model(path, model)
        return importer.build()
    except (*MALFORMED, RecursionError) as error:
        raise CompileError(f"cannot import {path}: {error}", importer.b.span if importer else None) from error


class Scope(NamedTuple):
    """The values by name, and inside a function the attributes that it was called with."""

    values: ChainMap[str, Node | None]
    opsets: schemas.Opsets
    attributes: schemas.Attributes


class Model(Importer):
    def __init__(self, path: Path, model: ModelProto) -> None:
        self.model, self.folder, self.listing = model, path.absolute().parent, Listing(str(path), model)
        self.functions = local_functions(model)
        self.dims: dict[object, Dim] = {}
        self.taken = {value.name for value in model.graph.input}
        super().__init__(self.listing.source)

    def at(self, message: object) -> None:
        self.b.span = self.listing.span(message) or self.b.span

    def build(self) -> Graph:
        graph = self.model.graph
        inputs = [self.declared(value) for value in _parameters(graph)]
        with self.body(inputs):
            outputs = self.graph(graph, Scope(ChainMap(), schemas.opsets_of(self.model.opset_import), {}), *inputs)
            return self.finish(outputs, [self.interface_name(value) for value in graph.output])

    def interface_name(self, value: ValueInfoProto) -> str:
        self.at(value)
        if not isinstance(value.name, str) or not value.name or not value.name.isprintable():
            raise self.b.error("an input or output needs a name that is plain text")
        return value.name

    def declared(self, value: ValueInfoProto) -> Node:
        name, type_ = self.interface_name(value), value.type.tensor_type
        if not type_.HasField("shape"):
            raise self.b.error(f"input '{name}' has no shape; its rank must be known")
        if len(type_.shape.dim) > MAX_RANK or any(size.dim_value > MAX_DIM for size in type_.shape.dim):
            raise self.b.error(f"a tensor has at most {MAX_RANK} axes, each of a size from 0 to 2**56")
        dims = [self.size(size, name, axis) for axis, size in enumerate(type_.shape.dim)]
        return self.input(name, dtype_of(self.b, type_.elem_type), dims)

    def size(self, written: onnx.TensorShapeProto.Dimension, owner: str, axis: int) -> Dim:
        """Dims of one name are equal. Exporters write "?" and -1 for one that has no name."""
        if written.HasField("dim_value") and written.dim_value >= 0:
            return dim(written.dim_value)
        named = written.dim_param not in ("", "?", "-1", "None")
        key = written.dim_param if named else (owner, axis)
        if key not in self.dims:
            name = identifier(written.dim_param if named else f"{owner}_{axis}")
            self.dims[key] = Symbol(distinct(name, self.taken)).dim
        return self.dims[key]

    def graph(self, graph: GraphProto, outer: Scope, *inputs: Node) -> list[Node]:
        b, scope, span = self.b, outer._replace(values=outer.values.new_child()), self.b.span
        parameters = _parameters(graph)
        if len(parameters) != len(inputs):
            raise b.error(f"the subgraph takes {len(parameters)} inputs, but is given {len(inputs)}")
        for value, node in zip(parameters, inputs):
            self.at(value)
            self.define(scope, value.name, node)
        for tensor in graph.initializer:
            self.at(tensor)
            self.define(scope, tensor.name, self.tensor(tensor, tensor.name))
        self.nodes(graph.node, scope)
        outputs = [self.output(scope, value) for value in graph.output]
        b.span = span
        return outputs

    def output(self, scope: Scope, value: ValueInfoProto) -> Node:
        self.at(value)
        if (node := self.value(scope, value.name)) is None:
            raise self.b.error("this output has no value")
        if (declared := ELEMENT_TYPES.get(value.type.tensor_type.elem_type, node.dtype)) is not node.dtype:
            raise self.b.error(f"this output is declared as {declared}, but is {node.type}")
        return node

    def tensor(self, tensor: TensorProto, name: str) -> Node:
        return self.constant(decode(self.b, tensor, self.folder), dtype_of(self.b, tensor.data_type), str(name))

    def define(self, scope: Scope, name: str, node: Node | None) -> None:
        if name in scope.values.maps[0]:
            raise self.b.error(f"{name!r} is defined twice")
        if name:
            scope.values[name] = node
        if node and not node.name and isinstance(name, str) and re.search("[a-zA-Z]", name):
            node.name = identifier(name.removesuffix("_output_0"))

    def value(self, scope: Scope, name: str) -> Node | None:
        if name and name not in scope.values:
            raise self.b.error(f"{name!r} is used before it is defined")
        return scope.values.get(name)

    def nodes(self, nodes: Iterable[NodeProto], scope: Scope) -> None:
        for node in nodes:
            self.at(node)
            self.b.spend(BODY_STEPS)
            inputs = [self.value(scope, name) for name in node.input]
            attributes = self.attributes(node, scope)
            if function := self.functions.get(key_of(node)):
                defaults = {attribute.name: attribute for attribute in function.attribute_proto}
                results = self.call(function, inputs, defaults | attributes, {})
            else:
                results = self.op(node, inputs, attributes, scope)
            if any(name and (k >= len(results) or not results[k]) for k, name in enumerate(node.output)):
                raise self.b.error(f"{node.op_type} does not give all of these outputs")
            for name, result in zip(node.output, results):
                self.define(scope, name, result)

    def attributes(self, node: NodeProto, scope: Scope) -> dict[str, AttributeProto]:
        """In a function, an attribute may stand for one of the caller's, and is absent if that is."""
        found = {a.name: scope.attributes.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        if len(found) < len(node.attribute):
            raise self.b.error("an attribute is given twice")
        if any(a.ref_attr_name and (given := found[a.name]) and given.HasField("g") for a in node.attribute):
            raise self.b.error("a graph as the attribute of a function is not supported")
        return {name: attribute for name, attribute in found.items() if attribute is not None}

    def call(
        self, function: FunctionProto, inputs: Inputs, attributes: schemas.Attributes, opsets: schemas.Opsets
    ) -> Inputs:
        if len(inputs) > len(function.input):
            raise self.b.error(f"{function.name} cannot take {len(inputs)} inputs")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        scope = Scope(ChainMap(values), {**opsets, **schemas.opsets_of(function.opset_import)}, attributes)
        span = self.b.span
        self.nodes(function.node, scope)
        self.b.span = span
        return [scope.values.get(name) for name in function.output]

    def op(self, node: NodeProto, inputs: Inputs, attributes: schemas.Attributes, scope: Scope) -> Inputs:
        b, schema = self.b, schemas.find(node, scope.opsets)
        entry = lookup(schema) if schema else None
        if schema is None or not (entry or schemas.is_function(schema)):
            raise b.error(f"{node.op_type} is not supported")
        dtypes = schemas.check(b, schema, inputs, attributes, len(node.output))
        given, attributes = attributes, {**schemas.defaults(schema), **attributes}
        if entry is None:
            function = schemas.body(schema, scope.opsets, node, given, list(map(schemas.type_proto, inputs)))
            if function is None:
                raise b.error(f"ONNX does not define {node.op_type} for these inputs and attributes")
            return self.call(function, inputs, attributes, scope.opsets)
        keywords = {
            name: self.attribute(attribute, node, scope)
            for name, attribute in attributes.items()
            if name in entry.keywords or name in given
        }
        keywords |= {"outputs": len(node.output)} if "outputs" in entry.keywords else {}
        result = entry.build(b, *inputs, **keywords)
        results = result if isinstance(result, tuple) else (result,)
        # We promote as NumPy does, and ONNX keeps its inputs' type.
        return [_folded(b, array(b, value, dtype)) for value, dtype in zip(results, dtypes)]

    def attribute(self, attribute: AttributeProto, node: NodeProto, scope: Scope) -> Value:
        if attribute.type == AttributeProto.GRAPH:
            return functools.partial(self.graph, attribute.g, scope)
        if attribute.type == AttributeProto.TENSOR:
            return self.tensor(attribute.t, node.output[0])
        value = onnx.helper.get_attribute_value(attribute)
        if node.op_type == "Constant":
            dtype = F32 if attribute.type in (AttributeProto.FLOAT, AttributeProto.FLOATS) else I64
            return self.constant(np.array(value, dtype.numpy), dtype, node.output[0])
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _folded(b: Builder, node: Node) -> Node:
    """Arithmetic on shapes as its result, so that the nodes that computed it are dead."""
    known = known_elements(b, node, as_sizes=True)
    return node if known is None or not known.size or not node.args else sizes_as_tensor(b, known, node.dtype)


def _parameters(graph: GraphProto) -> list[ValueInfoProto]:
    """Older exporters list the weights as inputs too."""
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]
