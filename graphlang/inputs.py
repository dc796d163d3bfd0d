"""Matches a call's arguments to a graph's inputs, and checks that each is an array of the right kind."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphlang.errors import InputError, suggest
from graphlang_grammar import Span
from graphlang_runtime.device import Array, Device
from graphlang_runtime.dtypes import BOOL, MAX_DIM, DType, from_numpy


def _is_real(item: Any) -> bool:
    return type(item) is float or (type(item) is int and item.bit_length() < 1024)


class Input(NamedTuple):
    name: str
    dtype: DType
    rank: int
    type_text: str
    span: Span | None

    def error(self, problem: str) -> InputError:
        return InputError(f"input '{self.name}' must be {self.type_text}, but {problem}", self.span)

    def convert(self, value: Any, device: Device) -> Array:
        """An array, on the host or on the device, that can be given the right dtype without loss."""
        is_exact = type(value) is np.ndarray and value.dtype is self.dtype.numpy and value.ndim == self.rank
        if is_exact and 0 < value.size <= MAX_DIM:
            return value
        written = isinstance(value, list | tuple | int | float | complex) and not isinstance(value, np.generic)
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise self.error("it has masked elements")
        try:
            foreign = (
                hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and not hasattr(value, "__array__")
            )
            if (array := device.adopt(value)) is None:
                array = np.from_dlpack(value) if foreign else np.asarray(value)
        except (ValueError, TypeError, BufferError, RuntimeError) as error:
            raise self.error("its rows differ in length" if written else f"it cannot be read: {error}") from None
        if written and self.dtype.is_integer and array.dtype.kind in "fO":
            array = self.whole_numbers(value)
        elif written and array.dtype.kind == "O" and all(map(_is_real, array.flat)):
            array = array.astype(float)  # some integer is too large for NumPy's own
        if array.ndim != self.rank:
            raise self.error(f"it has the shape {list(array.shape)}")
        if max(array.shape, default=0) > MAX_DIM:
            raise self.error(f"it has the shape {list(array.shape)}, and no size may be above 2**56")
        if from_numpy(array.dtype) is not self.dtype and (array.size or not written):
            self.check_conversion(array)
        return array

    def whole_numbers(self, value: Any) -> NDArray[Any]:
        """Goes through Python's integers, since a detour through f64 would round large ones."""
        items = np.asarray(value, object)
        for item in items.flat:
            if not isinstance(item, int | float | np.integer | np.floating) or not (
                item == item and abs(item) != np.inf and item % 1 == 0
            ):
                raise self.error(f"it holds {item!r}")
            if not self.dtype.limits[0] <= int(item) <= self.dtype.limits[1]:
                raise self.error(f"{item} does not fit")
        return np.array([int(item) for item in items.flat], self.dtype.numpy).reshape(items.shape)

    def check_conversion(self, array: NDArray[Any]) -> None:
        source, target = from_numpy(array.dtype), self.dtype
        allowed = {"b": "iu", "i": "iu", "u": "iu", "f": "iuf", "c": "iufc"}[target.kind]
        if source is None or source.kind not in allowed:
            raise self.error(f"its dtype is {source or array.dtype}")
        if not array.size:
            return
        if target is BOOL or target.is_integer:
            for extreme in (int(array.min()), int(array.max())):
                if not target.limits[0] <= extreme <= target.limits[1]:
                    raise self.error(f"{extreme} does not fit")
        elif target.bits < source.bits or target.is_half:
            with np.errstate(all="ignore"):
                lost = np.isinf(array.astype(target.numpy)) & ~np.isinf(array)
            if lost.any():
                raise self.error(f"{array[lost][0]} does not fit")


def match_arguments(
    inputs: Sequence[Input], args: Sequence[Any], named: Mapping[str, Any], device: Device
) -> list[Array]:
    names = [spec.name for spec in inputs]
    if len(args) > len(inputs):
        raise InputError(f"the graph takes {len(inputs)} inputs ({', '.join(names)}), but was given {len(args)}")
    given = dict(zip(names, args))
    for name in named:
        if name not in names:
            hint = suggest(name, names) or f"; the inputs are {', '.join(names) or 'none'}"
            raise InputError(f"there is no input '{name}'{hint}")
        if name in given:
            raise InputError(f"input '{name}' is given twice")
    given |= named
    for spec in inputs:
        if spec.name not in given:
            raise InputError(f"input '{spec.name}' ({spec.type_text}) is missing", spec.span)
    return [spec.convert(given[spec.name], device) for spec in inputs]
