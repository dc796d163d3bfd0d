"""Tensor types and dense literals. A fault in one is a ValueError, which the caller gives a place."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphlang.dims import MAX_DIM
from graphlang.ir.node import Node
from graphlang.ir.types import MAX_RANK
from graphlang.ops.table import Array
from graphlang_runtime.dtypes import BOOL, C64, C128, DTYPES, I64, DType

ELEMENT_TYPES = {name.replace("u", "ui"): dtype for name, dtype in DTYPES.items() if dtype.kind in "iuf"}
ELEMENT_TYPES |= {"i1": BOOL, "index": I64, "complex<f32>": C64, "complex<f64>": C128}
# What follows a comma is an encoding, such as bounds on the dims, which does not change the values.
TENSOR = re.compile(r"tensor<\s*((?:(?:[0-9]{1,30}|\?)\s*x\s*)*)([^,]*?)\s*(?:,.*)?>", re.DOTALL)
NUMBER = r"-?0x[0-9a-fA-F]+|-?[0-9]+(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?|true|false"


class Type(NamedTuple):
    """A size is None where it is dynamic."""

    dtype: DType
    sizes: tuple[int | None, ...]

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.sizes)
        return f"{self.dtype}[{sizes}]" if sizes else self.dtype.name

    @property
    def shape(self) -> tuple[int, ...]:
        if None in self.sizes:
            raise ValueError(f"it needs fixed sizes, not {self}")
        return tuple(size or 0 for size in self.sizes)

    def admits(self, x: Node) -> bool:
        fixed = [(size, extent.constant) for size, extent in zip(self.sizes, x.dims)]
        return (self.dtype, len(self.sizes)) == (x.dtype, x.rank) and all(None in p or p[0] == p[1] for p in fixed)


class Dense(NamedTuple):
    """`values` is a scalar where one element stands for them all."""

    values: Array
    type: Type


def tensor_type(text: str) -> Type | str:
    """The type, or else the name of what is not supported in it."""
    match = TENSOR.fullmatch(text)
    if not match or match[2] not in ELEMENT_TYPES:
        return "unranked tensors" if "*" in text else f"the type {(match[2] if match else text).partition('<')[0]}"
    sizes = tuple(None if size == "?" else int(size) for size in re.findall(r"[0-9]+|\?", match[1]))
    if len(sizes) > MAX_RANK or math.prod(size or 1 for size in sizes) > MAX_DIM:
        raise ValueError(f"a tensor has at most {MAX_RANK} axes and 2**56 elements")
    return Type(ELEMENT_TYPES[match[2]], sizes)


def dense(text: str, type_: Type, resources: Mapping[str, str]) -> Array:
    """The elements of `dense<...>`."""
    keyword, _, body = text[:-1].partition("<")
    body, shape, dtype = body.strip(), type_.shape, type_.dtype
    if keyword == "dense_resource":
        if body not in resources:
            raise ValueError(f"the file does not hold the resource '{body}'")
        return _blob(bytes.fromhex(resources[body][2:])[4:], shape, dtype)  # it starts with its alignment
    if body.startswith('"0x') and body.endswith('"'):
        return _blob(bytes.fromhex(body[3:-1]), shape, dtype)
    if not body and 0 in shape:
        return np.zeros(shape, dtype.numpy)
    shape = shape if body.startswith("[") else ()
    layout = "(0,0)" if dtype.kind == "c" else "0"
    for size in reversed(shape):
        layout = f"[{','.join([layout] * min(size, len(body) // len(layout) + 1))}]"
    if "".join(re.sub(NUMBER, "0", body).split()) != layout:
        raise ValueError(f"this literal does not have the type {type_}")
    return _numbers(re.findall(NUMBER, body), dtype.real).view(dtype.numpy).reshape(shape)


def _blob(data: bytes, shape: tuple[int, ...], dtype: DType) -> Array:
    count = math.prod(shape)
    values: Array = np.frombuffer(data, np.uint8)
    if dtype is BOOL:  # older files have eight to a byte
        packed = len(data) == (count + 7) // 8
        values = np.unpackbits(values, count=count, bitorder="little") if packed else values != 0
    if len(values) not in (dtype.size, count * dtype.size):
        raise ValueError(f"this literal has {len(data)} bytes, which are not {count} of {dtype}")
    return values.view(dtype.numpy).reshape(shape if len(values) == count * dtype.size else ())


def _numbers(texts: list[str], dtype: DType) -> Array:
    if dtype.kind != "f":
        return _integers(texts, dtype)
    with np.errstate(over="ignore"):
        values = np.array([0.0 if "x" in text else float(text) for text in texts]).astype(dtype.numpy)
    if raw := [k for k, text in enumerate(texts) if "x" in text]:  # a float in hex is its bits
        bits = DTYPES[f"u{dtype.bits}"]
        values.view(bits.numpy)[raw] = _integers([texts[k] for k in raw], bits)
    return values


def _integers(texts: list[str], dtype: DType) -> Array:
    """A signless integer may be written as either signed or unsigned."""
    truths = {"true": 1, "false": 0} if dtype is BOOL else {}
    values = [truths[text] if text in truths else int(text, 16 if "x" in text else 10) for text in texts]
    low, high = dtype.limits
    if outside := [value for value in values if not low <= value <= high - low]:
        raise ValueError(f"{outside[0]} does not fit {dtype}")
    return np.array([value % (high - low + 1) for value in values], np.uint64).astype(dtype.numpy)
