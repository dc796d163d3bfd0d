"""Tensors that a graph loads from a safetensors file."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphlang.errors import CompileError, suggest
from graphlang_grammar import Span
from graphlang_runtime.dtypes import DTYPES, DType


@dataclass(frozen=True)
class Weights:
    """Read once, when the graph is built; the graph does not see later changes to the file."""

    folder: Path
    file: str
    name: str
    span: Span | None = field(compare=False)

    @staticmethod
    def held(array: NDArray[Any], dtype: DType, file: str, name: str) -> "Weights":
        """A tensor of an imported model. `graphlang import` saves it under `name` in `file`."""
        weights = Weights(Path(), file, name, None)
        weights.__dict__["_content"] = dtype, array
        return weights

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.folder, self.file, self.name, self.span)

    @property
    def layout(self) -> tuple[DType, tuple[int, ...]]:
        return self._content[0], self.array.shape

    @property
    def array(self) -> NDArray[Any]:
        return self._content[1]

    @cached_property
    def _content(self) -> tuple[DType, NDArray[Any]]:
        import safetensors

        try:
            path = Path(os.path.realpath(self.folder / self.file))
            if not path.is_relative_to(self.folder.resolve()):
                raise CompileError(f"'{self.file}' is outside the graph's folder", self.span)
            if not path.is_file():  # opening a pipe would wait for ever
                raise CompileError(f"cannot read '{self.file}': the graph's folder has no such file", self.span)
            with safetensors.safe_open(path, "numpy") as stored:
                names = self._matches(stored.keys())
                kinds = {(part.get_dtype().lower(), tuple(part.get_shape())) for part in map(stored.get_slice, names)}
                dtype = DTYPES.get(kinds.pop()[0])
                if kinds or dtype is None:
                    raise CompileError(f"'{self.name}' must name tensors of one shape and a supported dtype", self.span)
                numpy_dtype = dtype.numpy  # bf16 must be known to NumPy before the tensor is read
                arrays = [stored.get_tensor(name) for name in names]
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise CompileError(f"cannot read '{self.file}': {error}", self.span) from None
        return dtype, (np.stack(arrays) if "*" in self.name else arrays[0]).view(numpy_dtype)

    def _matches(self, names: list[str]) -> list[str]:
        pattern = re.compile("([0-9]++)".join(map(re.escape, self.name.split("*"))))
        found = [(tuple(map(int, match.groups())), name) for name in names if (match := pattern.fullmatch(name))]
        if not found:
            raise CompileError(f"'{self.file}' has no tensor '{self.name}'{suggest(self.name, names)}", self.span)
        return [name for _, name in sorted(found)]
