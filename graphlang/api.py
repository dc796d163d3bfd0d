"""The Python API. The compiler is imported by the functions that need it, so that a cached program starts fast."""

from __future__ import annotations

import gc
import importlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from graphlang.errors import GraphError, InputError, RunError, suggest, within_resources
from graphlang.files import StrPath, read_source
from graphlang.inputs import Input, match_arguments
from graphlang.target import CPU, Strides, Target
from graphlang.weights import Weights
from graphlang_grammar import Source
from graphlang_runtime.device import DeviceError, find

if TYPE_CHECKING:
    from graphlang.compiled import Artifact, Compiled
    from graphlang.fuse.program import Fused
    from graphlang.ir.graph import Graph

IMPORTERS = {".onnx": "graphlang.importers.onnx", ".mlir": "graphlang.importers.stablehlo"}


@contextmanager
def _compiling() -> Iterator[None]:
    """Also a decorator. The collector is paused, as it would take a fifth of the time and find little."""
    if was_collecting := gc.isenabled():
        gc.disable()
    try:
        with within_resources():
            yield
    finally:
        if was_collecting:
            gc.enable()


class Origin(NamedTuple):
    """All that a graph is built from. A model in another format has no text here; its importer reads the file."""

    source: Source
    folder: Path
    entry: str | None
    rules: tuple[Source, ...] = ()
    importer: str | None = None

    @staticmethod
    def of_file(path: StrPath, entry: str | None, rules: Sequence[StrPath] = ()) -> Origin:
        importer = IMPORTERS.get(Path(path).suffix.lower())
        source = Source(os.fspath(path), "") if importer else read_source(path)
        return Origin(source, Path(path).absolute().parent, entry, tuple(map(read_source, rules)), importer)

    @_compiling()
    def build(self) -> Graph:
        from graphlang.frontend import Module, build_graph
        from graphlang.rewriting.passes import settle
        from graphlang.rewriting.written import read_rules, with_rules

        if self.importer:
            graph = importlib.import_module(self.importer).read(Path(self.source.name), self.entry)
        else:
            graph = build_graph(module := Module(self.source), self.folder, self.entry, origin=self.own_key)
            graph.rules = read_rules([module])
        graph, origin = with_rules(settle(graph), self.rules), self
        if self.importer:
            origin = self._replace(source=Source(os.fspath(self.folder / Path(self.source.name).name), ""))
        graph.recipe = Origin.build, (origin,)
        return graph

    @property
    def own_key(self) -> tuple[object, ...]:
        """`Graph.origin` before any rules are added."""
        return self.source, self.folder, self.entry


def parse(text: str, folder: StrPath | None = None, entry: str | None = None) -> Graph:
    """The graph in `text`. `folder` is where `load` looks, by default the current one."""
    return Origin(Source("<string>", text.removeprefix("\ufeff")), Path(folder or ".").absolute(), entry).build()


def load(path: StrPath, entry: str | None = None) -> Graph:
    """The graph in a file: the one named `entry`, or `main`, or the only one."""
    return Origin.of_file(path, entry).build()


def _sources(paths: Sequence[StrPath] | StrPath | None) -> list[Source]:
    return list(map(read_source, [paths] if isinstance(paths, str | os.PathLike) else paths or ()))


def _require_graph(graph: object) -> None:
    if isinstance(graph, str | os.PathLike):
        raise TypeError("this takes a Graph: pass a path to load, or source text to parse, first")


def rewrite(graph: Graph, rules: Sequence[StrPath] = (), *, until: str | None = None) -> Graph:
    """The graph after every pass, or after the pass named `until`. `rules` are files of rules to apply as well."""
    _require_graph(graph)
    return _rewritten(graph, _sources(rules), until)


@_compiling()
def _rewritten(graph: Graph, rules: Sequence[Source], until: str | None) -> Graph:
    from graphlang.rewriting.passes import run_passes
    from graphlang.rewriting.written import with_rules

    low = run_passes(with_rules(graph, rules), until)
    low.recipe = _rewritten, (graph, rules, until)
    return low


def input_specs(graph: Graph) -> list[Input]:
    return [Input(str(node.name), node.dtype, node.rank, str(node.type), node.span) for node in graph.inputs]


@within_resources(RunError)
def evaluate(graph: Graph, /, *args: Any, **named: Any) -> Any:
    """Runs the graph op by op on NumPy, with no rewriting."""
    from graphlang import reference

    _require_graph(graph)
    cpu, specs = find("cpu"), input_specs(graph)
    arrays = match_arguments(specs, args, named, cpu)
    outputs = reference.run(graph, [cpu.place(array, spec.dtype.numpy) for array, spec in zip(arrays, specs)])
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@_compiling()
def compile(
    graph: Graph,
    device: str = "cpu",
    *,
    rules: Sequence[StrPath] = (),
    donate: Sequence[str] = (),
    constants: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
) -> Compiled:
    """Compiles the graph once, for every size.

    The graph may overwrite and return the inputs named in `donate`. `constants` fixes inputs, and `dims` fixes sizes.
    """
    from graphlang.compiled import Compiled, cache_key
    from graphlang.rewriting.written import with_rules
    from graphlang_runtime import cache

    _require_graph(graph)
    graph, specs = with_rules(graph, _sources(rules)), {spec.name: spec for spec in input_specs(graph)}
    donate = [donate] if isinstance(donate, str) else list(donate or ())
    for name in (*donate, *(constants or {})):
        if name not in specs:
            raise InputError(f"there is no input '{name}'{suggest(name, specs)}")
    with device_faults():
        where = find(device)
        fixed = {name: specs[name].convert(value, where).copy() for name, value in (constants or {}).items()}
        if both := fixed.keys() & set(donate):
            raise InputError(f"input '{both.pop()}' is a constant, and cannot be donated")
        sizes, weights = sorted(_fixed_sizes(graph, fixed, dims or {}).items()), _weights(graph)
        first = [where.place(fixed[name], spec.dtype.numpy) for name, spec in specs.items() if name in fixed]

        def artifact_for(strides: Strides) -> Artifact:
            target = Target(device, tuple(sorted(set(donate))), tuple(sizes), tuple(sorted(fixed)), strides)
            artifact: Artifact | None = cache.get(key := cache_key(graph.origin, target))
            if artifact is None or any(weights[stored].layout != layout for stored, layout in artifact.layouts):
                cache.put(key, artifact := _build(graph, target))
            own = [weights.get(value, value) if isinstance(value, Weights) else value for value in artifact.constants]
            return artifact._replace(constants=first + own)

        with_strides = (lambda strides: Compiled(artifact_for(strides))) if device == "cpu" else None

        def on_dask() -> Callable[..., Any]:
            from graphlang.splitting.lazy import Splitter

            return Splitter(graph, device, fixed, dict(sizes))

        return Compiled(artifact_for(()), donate, with_strides, on_dask)


@contextmanager
def device_faults() -> Iterator[None]:
    try:
        yield
    except DeviceError as error:
        raise GraphError(str(error)) from None


def cached(origin: Origin, device: str) -> Compiled | None:
    """What `compile` made of this source before, if it is in the cache."""
    from graphlang.compiled import Compiled, cache_key
    from graphlang_runtime import cache

    with device_faults():
        artifact = None if origin.importer else cache.get(cache_key((*origin.own_key, *origin.rules), Target(device)))
        return Compiled(artifact) if artifact and artifact.is_current else None


def _weights(graph: Graph) -> dict[Weights, Weights]:
    loaded = [node.operands["weights"] for node in graph.body.walk() if node.op.name == "load"]
    return dict(zip(loaded, loaded))


def _fixed_sizes(graph: Graph, fixed: Mapping[str, Any], dims: Mapping[str, int]) -> dict[str, int]:
    scalars = {symbol.name for node in graph.inputs for symbol, _ in node.binds}
    names = [name for name in graph.symbols if name not in scalars]
    sizes: dict[str, int] = {}
    for name, value in dims.items():
        if name not in names:
            raise InputError(f"there is no dim '{name}'{suggest(name, names)}")
        if not isinstance(value, Integral) or not 0 <= int(value) <= graph.symbols[name].interval[1]:
            raise InputError(f"dim '{name}' cannot be {value!r}")
        sizes[name] = int(value)
    for node in graph.inputs:
        if node.name in fixed:
            array = fixed[str(node.name)]
            found = [(str(size), actual) for size, actual in zip(node.dims, array.shape) if str(size) in names]
            for name, actual in found + [
                (symbol.name, min(int(array.item()), symbol.interval[1])) for symbol, _ in node.binds
            ]:
                if sizes.setdefault(name, actual) != actual:
                    raise InputError(
                        f"the constant '{node.name}' has {name} = {actual}, but {name} is {sizes[name]}", node.span
                    )
    return sizes


def lower(graph: Graph, target: Target = CPU) -> Fused:
    """The graph's kernels and host code."""
    from graphlang.dims import dim
    from graphlang.fuse.program import fuse
    from graphlang.rewriting.passes import run_passes

    low = run_passes(graph, sizes={graph.symbols[name]: dim(value) for name, value in target.sizes})
    return fuse(low, target)


def _build(graph: Graph, target: Target) -> Artifact:
    from graphlang.compiled import Artifact

    program, failures, constants, _ = lower(graph, target)
    layouts: list[tuple[Weights, object]] = [(weights, weights.layout) for weights in _weights(graph)]
    inputs = [spec for spec in input_specs(graph) if spec.name not in target.fixed]
    executable = find(target.device).build(program)
    return Artifact(target.device, executable, inputs, graph.output_names, failures, constants, layouts)
