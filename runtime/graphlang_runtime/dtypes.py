"""The element types."""

from functools import cache, cached_property
from typing import Any

import numpy as np

MAX_DIM = 2**56  # far above any memory, and low enough that sums of dims cannot overflow


class DType:
    """`kind` is b, i, u, f or c, as in NumPy. There is one object for each type."""

    def __init__(self, name: str, kind: str, bits: int) -> None:
        self.name, self.kind, self.bits = name, kind, bits
        self.size = bits // 8
        self.is_integer = kind in "iu"
        self.is_half = kind == "f" and bits == 16
        DTYPES[name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is BF16:
            import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
        return np.dtype("bfloat16" if self is BF16 else f"{self.kind}{self.size}")

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type or bool."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else (1 << self.bits) - 1

    @property
    def real(self) -> "DType":
        return DTYPES[f"f{self.bits // 2}"] if self.kind == "c" else self


DTYPES: dict[str, DType] = {}
BOOL = DType("bool", "b", 8)
I8, I16, I32, I64 = (DType(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (DType(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
F16, BF16, F32, F64 = DType("f16", "f", 16), DType("bf16", "f", 16), DType("f32", "f", 32), DType("f64", "f", 64)
C64, C128 = DType("c64", "c", 64), DType("c128", "c", 128)


@cache
def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    if dtype.name == "bfloat16":
        return BF16
    return BOOL if dtype.kind == "b" else DTYPES.get(f"{dtype.kind}{dtype.itemsize * 8}")
