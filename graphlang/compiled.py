"""A compiled graph. Loading one from the cache imports neither the parser nor the compiler."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from graphlang.errors import CompileError, Failure, InputError, RunError
from graphlang.inputs import Input, match_arguments
from graphlang.target import Strides, Target
from graphlang.weights import Weights
from graphlang_runtime import cache
from graphlang_runtime.device import Array, Device, DeviceError, find
from graphlang_runtime.dtypes import BOOL, from_numpy

COPIED_BELOW = 1 << 20  # bytes
FIXED_STRIDES = 4  # up to here, code is compiled for the very stride, which lets it use vectors
MAX_LAYOUTS = 8


class Artifact(NamedTuple):
    """All that is kept of a compilation. Weights are only named, with the dtype and shape that the code expects."""

    device: str
    executable: Any
    inputs: list[Input]
    output_names: list[str]
    failures: list[Failure]
    constants: list[Any]
    layouts: list[tuple[Weights, object]]

    @property
    def is_current(self) -> bool:
        try:
            return all(weights.layout == layout for weights, layout in self.layouts)
        except CompileError:
            return False


def cache_key(origin: tuple[object, ...], target: Target) -> str:
    versions = cache.fingerprint("graphlang"), cache.fingerprint("graphlang_grammar"), find(target.device).identity()
    return cache.key(versions, origin, target)


def _fail(failures: list[Failure], number: int, *values: int) -> NoReturn:
    raise failures[number].error(values)


def _unpickled(versions: str, artifact: Artifact, donate: Sequence[str]) -> "Compiled":
    if versions != cache_key((), Target(artifact.device)):
        raise CompileError("this was compiled on another kind of machine or installation; pickle the graph instead")
    return Compiled(artifact, donate)


class Compiled:
    """Call it with the graph's inputs, in order or by name. Gives an array, or a tuple of several.

    `with_strides` compiles the same graph for inputs that are not contiguous. `on_dask` makes what takes Dask arrays.
    """

    __slots__ = ("__call__", "__dict__", "__weakref__")  # as a slot, `__call__` can be native code
    __call__: Callable[..., Any]

    def __init__(
        self,
        artifact: Artifact,
        donate: Sequence[str] = (),
        with_strides: Callable[[Strides], "Compiled"] | None = None,
        on_dask: Callable[[], Callable[..., Any]] | None = None,
    ) -> None:
        arrays = [value.array if isinstance(value, Weights) else value for value in artifact.constants]
        self._artifact, device = artifact._replace(constants=arrays), find(artifact.device)
        self.inputs, self.output_names = artifact.inputs, artifact.output_names
        constants = [device.place(array, (from_numpy(array.dtype) or BOOL).numpy) for array in arrays]
        run = device.load(artifact.executable, constants, functools.partial(_fail, artifact.failures))
        self._converter = _Converter(device, self.inputs, list(donate), run, with_strides, on_dask)
        self.__call__ = device.shortcut(run, [spec.name for spec in self.inputs], self._converter.call)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (cache_key((), Target(self._artifact.device)), self._artifact, self._converter.donate)


class _Converter:
    """Calls a program with arguments in any form."""

    def __init__(
        self,
        device: Device,
        inputs: list[Input],
        donate: list[str],
        run: Callable[..., Any],
        with_strides: Callable[[Strides], Compiled] | None,
        on_dask: Callable[[], Callable[..., Any]] | None,
    ) -> None:
        self.on_dask = on_dask and functools.cache(on_dask)
        self.device, self.inputs, self.donate, self.run = device, inputs, donate, run
        self.with_strides = with_strides and functools.lru_cache(MAX_LAYOUTS)(with_strides)

    def call(self, /, *args: Any, **named: Any) -> Any:
        lazy = getattr(sys.modules["dask.array"], "Array", None) if "dask.array" in sys.modules else None
        if lazy and lazy in map(type, (*args, *named.values())):
            if self.on_dask is None:
                raise InputError("an unpickled function cannot take Dask arrays; pickle the graph and compile that")
            return self.on_dask()(args, named)
        try:
            return self._convert_and_run(match_arguments(self.inputs, args, named, self.device))
        except DeviceError as error:
            raise RunError(str(error)) from None
        except MemoryError as error:
            raise RunError(f"there is not enough memory to convert the inputs. {error}") from None

    def _strides(self, given: list[Array]) -> Iterator[tuple[str, tuple[int | None, ...]]]:
        """Of the inputs that are too large to copy just to make them contiguous."""
        for spec, array in zip(self.inputs, given):
            if array.nbytes < COPIED_BELOW or array.flags.c_contiguous or spec.name in self.donate:
                continue
            if (
                array.dtype is spec.dtype.numpy
                and array.flags.aligned
                and not any(np.mod(array.strides, array.itemsize))
            ):
                steps = (stride // array.itemsize for stride in array.strides)
                yield spec.name, tuple(step if abs(step) <= FIXED_STRIDES else None for step in steps)

    def _convert_and_run(self, given: list[Array]) -> Any:
        """The outputs are NumPy arrays, unless an input was on the device."""
        strides = dict(self._strides(given)) if self.with_strides else {}
        run = self.with_strides(tuple(strides.items()))._converter.run if self.with_strides and strides else self.run
        arrays = {
            spec.name: array if spec.name in strides else self.device.place(array, spec.dtype.numpy)
            for spec, array in zip(self.inputs, given)
        }
        for name in self.donate:
            array = arrays[name]
            others = [other for key, other in arrays.items() if key != name and type(other) is type(array)]
            if not getattr(array.flags, "writeable", True) or any(
                np.may_share_memory(array, other) for other in others
            ):
                arrays[name] = array.copy()
        results = run(*arrays.values())
        if not all(isinstance(array, np.ndarray) for array in given):
            return results
        return tuple(map(self.device.fetch, results)) if isinstance(results, tuple) else self.device.fetch(results)
