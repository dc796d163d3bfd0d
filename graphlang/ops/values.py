"""Literals and lists as tensors, and conversion between dtypes."""

from dataclasses import replace

import numpy as np

from graphlang.dims import I64_MAX, I64_MIN, TRUE, Cond, Dim, dim, plain
from graphlang.ir.builder import Builder
from graphlang.ir.node import NO_VALUE, Node, leaves
from graphlang.ir.types import TensorType, promote
from graphlang.ops.table import OPS, Array, Index, Site, Tensor, Value, alias, composite, macro, primitive
from graphlang_runtime.dtypes import BOOL, C128, F32, F64, I64, DType
from graphlang_runtime.expr import Expr, const
from graphlang_runtime.numerics.convert import convert

Number = bool | int | float | complex


def describe(value: Value) -> str:
    if isinstance(value, Node):
        return str(value.type)
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__}"
    return f"the dtype {value}" if isinstance(value, DType) else repr(value)


def type_of(b: Builder, value: Value) -> TensorType:
    if isinstance(value, Node):
        return value.type
    for kind, dtype in ((bool | Cond, BOOL), (int | Dim, I64), (float, F64), (complex, C128)):
        if isinstance(value, kind):
            return TensorType(dtype, (), weak=True)
    return tensor(b, value).type


def cast_array(x: Array, dtype: DType) -> Array:
    """NumPy's astype, except that floats saturate in integer types and NaN gives 0."""
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if x.dtype.name == "bfloat16" or (dtype.name == "bf16" and x.dtype.kind != "b"):
        x = x.astype(np.float32)
    if x.dtype.kind == "f" and dtype.is_integer:
        low, high = dtype.limits
        wide = x.astype(np.float64)
        inside = np.where((wide > low) & (wide < float(high + 1)), wide, 0).astype(dtype.numpy)
        return np.where(
            wide >= float(high + 1), dtype.numpy.type(high), np.where(wide <= low, dtype.numpy.type(low), inside)
        )
    return x.astype(dtype.numpy)


def _number_as(b: Builder, value: Number, dtype: DType) -> Number:
    if isinstance(value, int) and dtype.is_integer:
        return int(const(value, dtype).value)
    try:
        with np.errstate(all="ignore"):
            source = np.array(float(value) if type(value) is int else value)
            result: Number = cast_array(source, dtype).item()
    except OverflowError:
        raise b.error(f"this integer is too large for {dtype}") from None
    return result


@primitive
def scalar(b: Builder, value: Value, dtype: DType, weak: bool = False) -> Node:
    """A literal, a size or a condition as a tensor of no axes."""
    value = plain(value)
    if not isinstance(value, Dim | Cond):
        value = _number_as(b, value, dtype)
        return b.append(Node(scalar, {"value": value, "dtype": dtype}, TensorType(dtype, (), weak), b.span))
    return b.add(scalar, TensorType(dtype, (), weak), value=value, dtype=dtype)


del OPS["scalar"]  # written as `f32(1.5)`


@scalar.evaluate
def _(value: Number, dtype: DType) -> Array:
    return cast_array(np.array(value), dtype)


@scalar.element
def _(site: Site, out: Tensor, index: Index, value: Value, dtype: DType) -> Expr:
    return convert(site.expr(value), dtype) if isinstance(value, Dim | Cond) else const(value, dtype)


@primitive
def constant(b: Builder, values: Array, dtype: DType) -> Node:
    if not values.size or values.tobytes() == values.ravel()[:1].tobytes() * values.size:
        first = scalar(b, values.ravel()[0].item() if values.size else 0, dtype)
        return OPS["broadcast_to"](b, first, values.shape)
    return b.add(constant, TensorType(dtype, tuple(map(dim, values.shape))), values=values, dtype=dtype)


del OPS["constant"]  # written as `f32([1, 2])`


@constant.evaluate
def _(values: Array, dtype: DType) -> Array:
    return values


def constant_value(node: Node) -> Array | None:
    """The node's elements, if they are written in the graph. A filled tensor's are broadcast, and cost nothing."""
    if node.op is constant:
        return node.operands["values"]
    if node.op is scalar and not isinstance(node.operands["value"], Dim | Cond):
        return np.array(node.operands["value"], node.dtype.numpy)
    if node.op.name == "broadcast_to" and node.rank <= 3 and all(0 < (n.constant or 0) < 2**20 for n in node.dims):
        fill = constant_value(node.args[0]) if node.args[0].op is scalar else None
        return None if fill is None else np.broadcast_to(fill, [size.offset for size in node.dims])
    return None


def _from_list(b: Builder, items: Value, dtype: DType | None) -> Node:
    flat = list(leaves(items))
    for leaf in flat:
        if not isinstance(leaf, Node | Dim | Cond | Number):
            raise b.error(f"expected numbers in the list, not {describe(leaf)}")
    if dtype is None:
        kinds = {replace(type_of(b, leaf), dims=(), weak=False) for leaf in flat}
        dtype = promote(list(kinds)) if kinds else F64
        if dtype is I64 and any(isinstance(leaf, int) and not I64_MIN <= leaf <= I64_MAX for leaf in flat):
            raise b.error("an integer in this list does not fit i64")
    if not all(isinstance(leaf, Number) for leaf in flat):
        return OPS["stack"](b, [astype(b, item, dtype) for item in items])
    try:
        shape = np.shape(items)
    except ValueError:
        raise b.error("the rows of this list differ in length") from None
    values = np.array([_number_as(b, leaf, dtype) for leaf in flat], dtype.numpy).reshape(shape)
    return constant(b, values, dtype)


def tensor(b: Builder, value: Value, what: str = "this") -> Node:
    if isinstance(value, Node) and value.type is not NO_VALUE:
        return value
    if isinstance(value, list | tuple):
        return _from_list(b, value, None)
    if isinstance(value, Number | Dim | Cond):
        return adopt(b, value, type_of(b, value).dtype, weak=True)
    raise b.error(f"{what} must be a tensor or a number, not {describe(None if isinstance(value, Node) else value)}")


@primitive
def astype(b: Builder, x: Value, dtype: DType) -> Node:
    """Converts the elements. Integers wrap; floats saturate in an integer type, where NaN gives 0."""
    if isinstance(x, list | tuple):
        return _from_list(b, x, dtype)
    if isinstance(x, Number | Dim | Cond):
        return scalar(b, x, dtype)
    x = tensor(b, x, "'x' of astype")
    if x.op is scalar and x.type.weak and x.dtype is dtype:
        return scalar(b, x.operands["value"], dtype)
    return x if x.type == TensorType(dtype, x.dims) else b.add(astype, TensorType(dtype, x.dims), x=x, dtype=dtype)


astype.cost = 1
astype.evaluate(cast_array)
alias(astype, "cast")


@astype.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, dtype: DType) -> Expr:
    return convert(site.read(x, index), dtype)


@macro
def array(b: Builder, values: Value, dtype: DType | None = None) -> Node:
    """A list or a number as a typed tensor."""
    return astype(b, values, dtype or type_of(b, values).dtype)


alias(array, "asarray")


def adopt(b: Builder, value: Value, dtype: DType, weak: bool = False) -> Node:
    """`value` in the dtype that promotion chose for it. A weak integer must fit."""
    if isinstance(value, Node) and value.op is scalar and value.type.weak and value.dtype.kind in "bi":
        value = value.operands["value"]
    if isinstance(value, Number | Dim | Cond):
        with b.operation():
            if isinstance(value, int | Dim) and dtype.is_integer:
                low, high = dtype.limits
                if isinstance(value, int) and not low <= value <= high:
                    raise b.error(f"{value if abs(value) < 10**30 else 'this integer'} does not fit {dtype}")
                if isinstance(value, Dim):
                    fits = (value >= low if low > I64_MIN else TRUE) & (value <= high if high < I64_MAX else TRUE)
                    b.require(fits, f"{value} does not fit {dtype}")
            return scalar(b, value, dtype, weak)
    node = tensor(b, value)
    if node.dtype is dtype:
        return node
    if node.type.weak and node.dtype is I64 and dtype.is_integer:
        return checked_cast(b, astype(b, node, I64), dtype)
    return b.append(replace(b.make(astype, TensorType(dtype, node.dims, weak), x=node, dtype=dtype), is_promotion=True))


def unify(b: Builder, values: list[Value]) -> list[Node]:
    """The values in their common dtype."""
    types = [type_of(b, value) for value in values]
    dtype, weak = promote(types), all(type_.weak for type_ in types)
    return [adopt(b, value, dtype, weak) for value in values]


@composite
def checked_cast(b: Builder, x: Node, dtype: DType) -> Node:
    """Converts integers, which must fit."""
    if not dtype.is_integer:
        raise b.error(f"checked_cast converts to an integer type, not {dtype}")
    low, high = dtype.limits
    OPS["check_range"](b, x, low, min(high, I64_MAX), f"a value of {dtype}")
    return astype(b, x, dtype)


@macro
def is_widening(b: Builder, source: DType, target: DType) -> bool:
    """Whether a cast keeps every value, and so changes nothing that a later cast would see."""
    if source.is_integer and target.is_integer:
        return target.limits[0] <= source.limits[0] and source.limits[1] <= target.limits[1]
    return source in (BOOL, target) or (source.kind == target.kind and source.bits < target.bits)


@macro
def widen(b: Builder, x: Value) -> Value:
    """In the dtype that float arithmetic on it uses: f32 for halves, and f64 for integers."""
    type_ = type_of(b, x)
    if isinstance(x, Number):
        return x if isinstance(x, complex) else _number_as(b, x, F64)
    return adopt(b, x, F32 if type_.dtype.is_half else type_.dtype if type_.dtype.kind in "fc" else F64, type_.weak)


@macro
def round_like(b: Builder, result: Value, x: Value) -> Value:
    """Rounds what was computed from `widen(x)` back to x's dtype, if that is a half."""
    dtype = type_of(b, x).dtype
    return astype(b, result, dtype) if dtype.is_half else result


@macro
def saturate(b: Builder, bound: Value, x: Value) -> Value:
    """An integer literal brought into the range of x's dtype, if that is an integer type."""
    type_ = type_of(b, x)
    if type(bound) is not int or type_.weak or not type_.dtype.is_integer:
        return bound
    return min(max(bound, type_.dtype.limits[0]), type_.dtype.limits[1])
