"""What ONNX's own schemas say of an op: whether a node uses it rightly, and its body if it is a function."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, OperatorSetIdProto, TypeProto
from onnx.defs import OpSchema

from graphlang.importers.onnx.tensors import CODES, NAMES
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang_runtime.dtypes import DType

Opsets = Mapping[str, int]
Attributes = Mapping[str, AttributeProto]
Option = OpSchema.FormalParameterOption


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> Opsets:
    return {domain_of(opset.domain): opset.version for opset in imports}


def find(node: NodeProto, opsets: Opsets) -> OpSchema | None:
    domain = domain_of(node.domain)
    return _find(node.op_type, domain, opsets.get(domain, 0))


@functools.lru_cache(4096)
def _find(op: str, domain: str, version: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def defaults(schema: OpSchema) -> dict[str, AttributeProto]:
    return {name: formal.default_value for name, formal in schema.attributes.items() if formal.default_value.type}


def check(
    b: Builder, schema: OpSchema, inputs: Sequence[Node | None], attributes: Attributes, outputs: int
) -> list[DType | None]:
    """Refuses a node that breaks its schema. Gives each output's dtype, where it is that of an input."""
    op = schema.name
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise b.error(f"{op} cannot take {len(inputs)} inputs")
    if not schema.min_output <= outputs <= schema.max_output:
        raise b.error(f"{op} cannot give {outputs} outputs")
    formals = schema.attributes
    for name, attribute in attributes.items():
        if name not in formals or attribute.type != int(formals[name].type):  # type: ignore[call-overload]
            raise b.error(f"{op} has no attribute {name!r} of this kind")
    if missing := [name for name, formal in formals.items() if formal.required and name not in attributes]:
        raise b.error(f"{op} needs the attribute '{missing[0]}'")
    bound: dict[str, DType] = {}
    for formal, value in zip(_repeated(schema.inputs, len(inputs)), inputs):
        if value is None:
            if formal.option != Option.Optional:
                raise b.error(f"{op} needs its input '{formal.name}'")
        elif f"tensor({NAMES[value.dtype.name]})" not in formal.types:
            raise b.error(f"input '{formal.name}' of {op} cannot be {value.dtype}")
        elif formal.is_homogeneous and (first := bound.setdefault(formal.type_str, value.dtype)) is not value.dtype:
            raise b.error(f"input '{formal.name}' of {op} must be {first}, not {value.dtype}")
    return [bound.get(formal.type_str) for formal in _repeated(schema.outputs, outputs)]


def _repeated(formals: Sequence[OpSchema.FormalParameter], count: int) -> list[OpSchema.FormalParameter]:
    """The last may be variadic."""
    return [formals[min(k, len(formals) - 1)] for k in range(count)]


def is_function(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def type_proto(value: Node | None) -> TypeProto:
    if value is None:
        return TypeProto()
    return onnx.helper.make_tensor_type_proto(CODES[value.dtype], [size.constant for size in value.dims])


def body(
    schema: OpSchema, opsets: Opsets, node: NodeProto, attributes: Attributes, types: Sequence[TypeProto]
) -> FunctionProto | None:
    """The function that defines the op, for these attributes and types. None if ONNX cannot make one."""
    fixed, made = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    versions = sorted([*fixed, *made])
    version = max((v for v in versions if v <= opsets[schema.domain]), default=versions[0])
    call = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    try:
        if version in fixed:
            data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, call.SerializeToString(), [type_.SerializeToString() for type_ in types]
            )
    except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError):
        return None
    return FunctionProto.FromString(data) if data else None
