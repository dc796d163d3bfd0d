"""A call with Dask arrays: chooses the dim to split, and builds the tasks."""

import functools
import itertools
import math
import operator
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from graphlang import api
from graphlang.dims import Evaluation, Symbol
from graphlang.errors import CompileError, InputError, suggest
from graphlang.inputs import Input, match_arguments
from graphlang.ir.graph import Graph
from graphlang.ir.node import Node
from graphlang.splitting import tasks
from graphlang.splitting.stages import Stages, cut
from graphlang_runtime.device import Device, find
from graphlang_runtime.dtypes import from_numpy

FAN_IN = 8  # partial results that one task combines


class _LazyInput(Input):
    def convert(self, value: Any, device: Device) -> Any:
        if not isinstance(value, da.Array):
            return super().convert(value, device)
        if math.isnan(value.size):
            raise self.error("its size is not known; call its compute_chunk_sizes first")
        if value.ndim != self.rank:
            raise self.error(f"it has the shape {list(value.shape)}")
        if from_numpy(value.dtype) is not self.dtype:
            self.check_conversion(value)
        return value

    def check_conversion(self, array: Any) -> None:
        """Whether the values fit is checked block by block, so that a mapped file is never read whole."""
        is_number = isinstance(array, np.ndarray) and not array.ndim
        super().check_conversion(array if is_number else np.empty(0, array.dtype))


class _Plan(NamedTuple):
    stages: Stages
    block: tasks.Parcel
    finish: tasks.Parcel | None


class _Tasks:
    """One layer of Dask's task graph. A parcel is one key in it, and so reaches each worker once."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.name, self.inputs = uuid.uuid4().hex, inputs
        self.layer: dict[Any, Any] = {}

    def add(self, group: str, function: Any, *args: Any) -> Any:
        key = f"{group}-{self.name}", len(self.layer)
        self.layer[key] = Task(key, function, *args)
        return TaskRef(key)

    def run(self, group: str, parcel: tasks.Parcel, inputs: Sequence[Any], totals: Any = ()) -> Any:
        key = f"function-{parcel.token}"
        self.layer[key] = DataNode(key, parcel)
        return self.add(group, tasks.run, TaskRef(key), totals, *inputs)

    def array(self, results: Sequence[Any], position: int, node: Node, chunks: Sequence[tuple[float, ...]]) -> Any:
        """From the item at `position` of each result, one for each chunk."""
        name = f"output-{uuid.uuid4().hex}"
        keys = itertools.product([name], *(range(len(along)) for along in chunks))
        layer = {key: Task(key, operator.getitem, result, position) for key, result in zip(keys, results)}
        below = HighLevelGraph.from_collections(self.name, self.layer, self.inputs)
        graph = HighLevelGraph({**below.layers, name: layer}, {**below.dependencies, name: {self.name}})
        return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * node.rank, node.dtype.numpy))


def _chunk(array: Any, axis: int | None = None, position: int = 0) -> Any:
    return TaskRef((array.name, *(position if k == axis else 0 for k in range(array.ndim))))


def _rechunked(array: Any, axis: int | None = None, lengths: tuple[int, ...] = ()) -> Any:
    chunks = tuple(lengths if k == axis else (size,) for k, size in enumerate(array.shape))
    return array.rechunk(chunks) if isinstance(array, da.Array) else da.from_array(array, chunks, name=False)


class Splitter:
    """Calls a compiled graph on Dask arrays. The other arguments are what it was compiled with."""

    def __init__(self, graph: Graph, device: str, constants: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
        self.graph, self.device, self.constants, self.sizes = graph, device, constants, sizes
        self.inputs = [node for node in graph.inputs if node.name not in constants]
        self.plan = functools.cache(self._plan)

    def _compile(self, graph: Graph, dims: Mapping[str, int] | None = None) -> tasks.Parcel:
        """With nothing donated, since Dask may need a chunk again."""
        return tasks.Parcel(api.compile(graph, self.device, constants=self.constants, dims=dims))

    @functools.cached_property
    def _unsplit(self) -> tasks.Parcel:
        return self._compile(self.graph, {name: n for name, n in self.sizes.items() if name not in self.constants})

    def _plan(self, name: str) -> _Plan:
        dims = [str(size) for node in self.graph.inputs for size in node.dims if isinstance(size.atom, Symbol)]
        if name not in dims or any(name == node.name for node in self.graph.inputs):
            hint = suggest(name, dims) or f"; the dims are {', '.join(dict.fromkeys(dims)) or 'none'}"
            raise InputError(f"no input has an axis of the dim '{name}'{hint}")
        stages = cut(self.graph, name, self.sizes)
        if stages.finish is None:  # every output has rows, so a block is an ordinary call
            return _Plan(stages, self._unsplit, None)
        return _Plan(stages, self._compile(stages.block), self._compile(stages.finish))

    def axes(self, name: str) -> list[int | None]:
        """For each input, the axis of this dim."""
        return [next((k for k, size in enumerate(node.dims) if str(size) == name), None) for node in self.inputs]

    def match(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        specs = [_LazyInput(*spec) for spec in api.input_specs(self.graph) if spec.name not in self.constants]
        return match_arguments(specs, args, named, find("cpu"))

    def __call__(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        arrays = self.match(args, named)
        outputs = self.outputs(arrays, self._choose(arrays))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def outputs(self, arrays: Sequence[Any], name: str | None) -> list[Any]:
        """With no dim to split, or no rows, the call is one task."""
        sizes = self._solve(arrays)
        return self._split(arrays, sizes, name) if name and sizes[name] else self._whole(arrays, sizes)

    def _solve(self, arrays: Sequence[Any]) -> dict[str, int]:
        """The dims, from the shapes. Blocks cannot see that two inputs differ in length, so that is checked here."""
        entry, values = self.graph.entry, dict[Symbol, int]()
        given = {node.name: array for node, array in zip(self.inputs, arrays)} | dict(self.constants)
        for node, measured in zip(self.graph.inputs, entry.measured):
            values.update(zip(measured, map(int, (array := given[node.name]).shape)))
            if node.binds and isinstance(array, da.Array):
                raise InputError(f"input '{node.name}' may be a size, so it cannot be a Dask array", node.span)
            values.update((symbol, min(int(array), symbol.interval[1])) for symbol, _ in node.binds)
        entry.solve(values)
        return {symbol.name: value for symbol, value in values.items()}

    def _choose(self, arrays: Sequence[Any]) -> str | None:
        """The first dim that is chunked and can be split. Chunks along any other are joined."""
        refusals: list[CompileError] = []
        for node, array in zip(self.inputs, arrays):
            for size, count in zip(node.dims, getattr(array, "numblocks", ())):
                try:
                    if count > 1 and not isinstance(size.atom, Symbol):
                        raise CompileError(f"cannot split an axis of size {size}: only a named dim can be", node.span)
                    if count > 1 and self.plan(str(size)):
                        return str(size)
                except CompileError as refusal:
                    refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return None

    def _whole(self, arrays: Sequence[Any], sizes: Mapping[str, int]) -> list[Any]:
        work = _Tasks(list(map(_rechunked, arrays)))
        result = work.run("whole", self._unsplit, list(map(_chunk, work.inputs)))
        outputs = enumerate(self.graph.outputs)
        return [work.array([result], k, node, _chunks(node, sizes, self.graph)) for k, node in outputs]

    def _split(self, arrays: Sequence[Any], sizes: Mapping[str, int], name: str) -> list[Any]:
        (stages, block, finish), axes = self.plan(name), self.axes(name)
        chunked = [a.chunks[axis] for a, axis in zip(arrays, axes) if axis is not None and isinstance(a, da.Array)]
        ends = sorted({0, *(end for lengths in chunked for end in itertools.accumulate(lengths))})
        lengths = tuple(end - start for start, end in itertools.pairwise(ends))
        work = _Tasks([_rechunked(array, axis, lengths) for array, axis in zip(arrays, axes)])
        pairs = list(zip(work.inputs, axes))
        blocks = [work.run("block", block, [_chunk(*pair, k) for pair in pairs]) for k in range(len(lengths))]
        finished = []
        if finish:
            partial = slice(sum(axis is not None for axis in stages.axes), None)
            parts = [work.add("partial", operator.getitem, result, partial) for result in blocks]
            while len(parts) > 1:
                groups = [parts[k : k + FAN_IN] for k in range(0, len(parts), FAN_IN)]
                parts = [work.add("combine", tasks.combine, tuple(stages.combiners), *group) for group in groups]
            inputs = [
                _chunk(array) if axis is None else work.add("blank", np.zeros, _one_row(array, axis), node.dtype.numpy)
                for node, (array, axis) in zip(self.inputs, pairs)
            ]
            finished = [work.run("finish", finish, inputs, parts[0])]
        outputs, with_rows, others = [], itertools.count(), itertools.count()
        for node, axis in zip(stages.outputs, stages.axes):
            chunks = _chunks(node, sizes, stages.block)
            if axis is not None:
                chunks[axis] = tuple(chunks[axis][0] // sizes[name] * length for length in lengths)
            results, position = (finished, next(others)) if axis is None else (blocks, next(with_rows))
            outputs.append(work.array(results, position, node, chunks))
        return outputs


def _one_row(array: Any, axis: int) -> tuple[int, ...]:
    return tuple(1 if k == axis else size for k, size in enumerate(array.shape))


def _chunks(node: Node, sizes: Mapping[str, int], graph: Graph) -> list[tuple[float, ...]]:
    """One along each axis. Dask writes NaN for a size that depends on data. A negative one fails when it is run."""
    values = {symbol: sizes[name] for name, symbol in graph.symbols.items()}
    return [(max(Evaluation(values)(size), 0) if size.symbols <= values.keys() else math.nan,) for size in node.dims]
