"""Constant matrices, laid out for products when a program is loaded."""

from typing import NamedTuple

import numpy as np

from graphlang_runtime.device import Array

ALIGNMENT = 64


class Packing(NamedTuple):
    """Each matrix of `depth` by `columns`, perhaps stored transposed, becomes a row of panels padded with zeros."""

    depth: int
    columns: int
    transposed: bool
    panel: int

    @property
    def size(self) -> int:
        return self.depth * -(-self.columns // self.panel) * self.panel

    def apply(self, array: Array) -> Array:
        count, shape = array.size // (self.depth * self.columns), (self.depth, self.columns)
        matrices = array.ravel()[: count * self.depth * self.columns]
        matrices = matrices.reshape(count, *shape[::-1]).mT if self.transposed else matrices.reshape(count, *shape)
        memory = np.zeros(count * self.size + ALIGNMENT, array.dtype)
        packed = memory[-memory.ctypes.data % ALIGNMENT // array.itemsize :][: count * self.size]
        panels = packed.reshape(count, -(-self.columns // self.panel), self.depth, self.panel)
        for number, start in enumerate(range(0, self.columns, self.panel)):
            part = matrices[..., start : start + self.panel]
            panels[:, number, :, : part.shape[-1]] = part
        return packed
