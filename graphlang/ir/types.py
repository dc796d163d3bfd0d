"""Tensor types, and NumPy's promotion among dtypes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphlang.dims import Dim, Notation, product
from graphlang_runtime.dtypes import BF16, F16, F32, DType, from_numpy

MAX_RANK = 32
PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


@dataclass(frozen=True)
class TensorType:
    """A weak type, like a Python number, gives way to the dtype that it meets."""

    dtype: DType
    dims: tuple[Dim, ...]
    weak: bool = False

    @property
    def shape(self) -> tuple[Any, ...]:
        """The dims as ints and sympy expressions."""
        from graphlang.dims.symbolic import to_sympy

        return tuple(map(to_sympy, self.dims))

    @property
    def size(self) -> Dim:
        return product(self.dims)

    def show(self, notation: Notation) -> str:
        return f"{self.dtype}[{', '.join(map(notation.show, self.dims))}]" if self.dims else self.dtype.name

    def __repr__(self) -> str:
        return self.show(Notation())


def stand_ins(types: Sequence[TensorType]) -> list[Any]:
    """What to ask NumPy with: a dtype, or a Python type where weak. bf16 promotes as f16 does."""
    dtypes = {type_.dtype for type_ in types if not type_.weak}
    half = (F32 if {F16, BF16} <= dtypes else F16).numpy

    def stand_in(type_: TensorType) -> Any:
        if type_.weak and dtypes and type_.dtype.kind != "b":
            return PYTHON_TYPES[type_.dtype.kind]
        return half if type_.dtype.is_half else type_.dtype.numpy

    return list(map(stand_in, types))


def from_stand_in(dtype: np.dtype[Any], types: Sequence[TensorType]) -> DType:
    result = from_numpy(dtype)
    assert result is not None
    return BF16 if result is F16 and any(type_.dtype is BF16 for type_ in types) else result


def promote(types: Sequence[TensorType]) -> DType:
    return from_stand_in(np.result_type(*(s() if isinstance(s, type) else s for s in stand_ins(types))), types)
