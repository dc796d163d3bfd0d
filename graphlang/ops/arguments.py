"""How an op's arguments are checked and converted, by their annotations."""

from typing import Annotated, Any

from graphlang.dims import Dim, plain
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node, leaves
from graphlang.ops.known import known_elements
from graphlang.ops.sizes import size, sizes
from graphlang.ops.table import CONVERSIONS, Ints, Shape, Value
from graphlang.ops.values import astype, describe, tensor
from graphlang_runtime.dtypes import I64, DType

Indices = Annotated[Node, "integers"]


def _instance_of(kind: Any, name: str) -> Any:
    def check(b: Builder, value: Value, what: str) -> Any:
        if not isinstance(value := plain(value), kind):
            raise b.error(f"{what} must be {name}, not {describe(value)}")
        return value

    return check


fixed_int = _instance_of(int, "a fixed integer")


def _ints(b: Builder, value: Value, what: str) -> Ints:
    if isinstance(value, Node) and value.rank == 1 and (known := known_elements(b, value)) is not None:
        value = list(known)
    return tuple(
        fixed_int(b, item, f"each of {what}") for item in (value if isinstance(value, list | tuple) else [value])
    )


def axis_of(b: Builder, axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise b.error(f"axis {axis} is out of range for a tensor of {rank} ax{'i' if rank == 1 else 'e'}s")
    return axis % rank


def axes_of(b: Builder, axes: Ints | None, rank: int) -> Ints:
    resolved = tuple(range(rank)) if axes is None else tuple(axis_of(b, axis, rank) for axis in axes)
    if len(set(resolved)) < len(resolved):
        raise b.error(f"an axis is repeated in {list(axes or ())}")
    return resolved


def integers(b: Builder, x: Value, what: str) -> Node:
    node = astype(b, x, I64) if isinstance(x, list | tuple) and not list(leaves(x)) else tensor(b, x, what)
    if not node.dtype.is_integer:
        raise b.error(f"{what} must be integers, not {node.type}")
    return astype(b, node, node.dtype)


CONVERSIONS.update(
    {
        Node: tensor,
        Indices: integers,
        Dim: size,
        Shape: sizes,
        Ints: _ints,
        int: fixed_int,
        bool: lambda b, value, what: bool(_instance_of(int, "True or False")(b, value, what)),
        str: _instance_of(str, "a string"),
        DType: _instance_of(DType, "a dtype"),
    }
)
CONVERSIONS.update({kind | None: convert for kind, convert in CONVERSIONS.items()})
