"""A compiled graph. Loading one from the cache imports neither the parser nor the compiler."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from graphlang.errors import CompileError, Failure, RunError
from graphlang.inputs import Input, match_arguments
from graphlang.target import Strides, Target
from graphlang.weights import Weights
from graphlang_runtime import cache
from graphlang_runtime.device import Array, DeviceError, find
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

    `with_strides` compiles the same graph for inputs that are not contiguous.
    """

    def __init__(
        self,
        artifact: Artifact,
        donate: Sequence[str] = (),
        with_strides: Callable[[Strides], "Compiled"] | None = None,
    ) -> None:
        self._with_strides = with_strides and functools.lru_cache(MAX_LAYOUTS)(with_strides)
        self._artifact, self._donate, self._device = artifact, list(donate), find(artifact.device)
        self.inputs, self.output_names = artifact.inputs, artifact.output_names
        constants = [self._device.place(array, (from_numpy(array.dtype) or BOOL).numpy) for array in self._constants()]
        self._run = self._device.load(artifact.executable, constants, functools.partial(_fail, artifact.failures))
        self._direct = artifact.device == "cpu" and not self._donate

    def _constants(self) -> list[Array]:
        return [value.array if isinstance(value, Weights) else value for value in self._artifact.constants]

    def _place(self, array: Array, spec: Input) -> Array:
        return self._device.place(array, spec.dtype.numpy)

    def __reduce__(self) -> tuple[Any, ...]:
        artifact = self._artifact._replace(constants=self._constants())
        return _unpickled, (cache_key((), Target(artifact.device)), artifact, self._donate)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if self._direct and not named and (result := self._run(*args)) is not NotImplemented:
            return result
        try:
            return self._convert_and_run(match_arguments(self.inputs, args, named, self._device))
        except DeviceError as error:
            raise RunError(str(error)) from None
        except MemoryError as error:
            raise RunError(f"there is not enough memory to convert the inputs. {error}") from None

    def _strides(self, given: list[Array]) -> Iterator[tuple[str, tuple[int | None, ...]]]:
        """Of the inputs that are too large to copy just to make them contiguous."""
        for spec, array in zip(self.inputs, given):
            if array.nbytes < COPIED_BELOW or array.flags.c_contiguous or spec.name in self._donate:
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
        strides = dict(self._strides(given)) if self._with_strides else {}
        run = self._with_strides(tuple(strides.items()))._run if self._with_strides and strides else self._run
        arrays = {
            spec.name: array if spec.name in strides else self._place(array, spec)
            for spec, array in zip(self.inputs, given)
        }
        for name in self._donate:
            array = arrays[name]
            others = [other for key, other in arrays.items() if key != name and type(other) is type(array)]
            if not getattr(array.flags, "writeable", True) or any(
                np.may_share_memory(array, other) for other in others
            ):
                arrays[name] = array.copy()
        results = run(*arrays.values())
        if not all(isinstance(array, np.ndarray) for array in given):
            return results
        return tuple(map(self._device.fetch, results)) if isinstance(results, tuple) else self._device.fetch(results)
