"""A compiled graph. Loading one from the cache imports neither the parser nor the compiler."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from graphlang.errors import CompileError, Failure
from graphlang.inputs import Input, match_arguments, native
from graphlang.weights import Weights
from graphlang_runtime import cache
from graphlang_runtime.cpu import machine
from graphlang_runtime.cpu.executable import Executable


class Artifact(NamedTuple):
    """All that is kept of a compilation. Weights are only named, with the dtype and shape that the code expects."""

    executable: Executable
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


def cache_key(origin: tuple[object, ...], donate: Sequence[str] = (), dims: Mapping[str, int] | None = None) -> str:
    versions = cache.fingerprint("graphlang"), cache.fingerprint("graphlang_grammar"), machine.identity()
    return cache.key(versions, origin, sorted(donate), sorted((dims or {}).items()))


def _fail(failures: list[Failure], number: int, *values: int) -> NoReturn:
    raise failures[number].error(values)


class Compiled:
    """Call it with the graph's inputs, in order or by name. Gives an array, or a tuple of several."""

    def __init__(
        self, artifact: Artifact, donate: Sequence[str] = (), fixed: Mapping[str, NDArray[Any]] | None = None
    ) -> None:
        self._artifact, self._donate = artifact, list(donate)
        self._fixed = {name: native(array) for name, array in (fixed or {}).items()}
        self.inputs = [spec for spec in artifact.inputs if spec.name not in self._fixed]
        self.output_names = artifact.output_names
        arrays = [value.array if isinstance(value, Weights) else value for value in artifact.constants]
        constants = [native(array) for array in arrays]
        self._run = artifact.executable.load(constants, functools.partial(_fail, artifact.failures))
        self._direct = not self._donate and not self._fixed

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = [value.array if isinstance(value, Weights) else value for value in self._artifact.constants]
        return Compiled, (self._artifact._replace(constants=arrays), self._donate, self._fixed)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if self._direct and not named and (result := self._run(*args)) is not NotImplemented:
            return result
        arrays = dict(zip((spec.name for spec in self.inputs), match_arguments(self.inputs, args, named))) | self._fixed
        for name in self._donate:
            array = arrays[name]
            if not array.flags.writeable or any(
                np.may_share_memory(array, arrays[other]) for other in arrays if other != name
            ):
                arrays[name] = array.copy()
        return self._run(*(arrays[spec.name] for spec in self._artifact.inputs))
