"""Cuts a graph in two: what runs on each block, and what runs once on the blocks' combined results."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from graphlang.dims import Symbol, dim
from graphlang.errors import CompileError
from graphlang.ir.builder import Builder
from graphlang.ir.graph import Graph
from graphlang.ir.node import PARAMETER, Node, Region, leaves
from graphlang.ir.prune import prune
from graphlang.ops.elementwise import add
from graphlang.ops.values import scalar
from graphlang.rewriting.driver import Rewriter
from graphlang.rewriting.passes import run_passes
from graphlang.rewriting.simplify import expand
from graphlang.splitting.analysis import analyse
from graphlang.splitting.kinds import Kind, Partial, Refusal, Rows, Shared
from graphlang_runtime.dtypes import I64


class Stages(NamedTuple):
    """`block` takes the inputs with one row or more. It gives the outputs that have rows, and then partial results.

    `finish` takes the inputs with one blank row, and then the combined results. It gives the other outputs.
    """

    block: Graph
    finish: Graph | None
    combiners: list[str]  # for each partial result, the name of a NumPy ufunc
    outputs: list[Node]
    axes: list[int | None]  # for each output, the axis that has the rows


def cut(graph: Graph, name: str, sizes: Mapping[str, int] | None = None) -> Stages:
    """Raises a CompileError at the line that prevents splitting the dim `name`. `sizes` fixes other dims."""
    split = Symbol(name, low=1)  # empty blocks are left out
    known = {graph.symbols[other]: dim(value) for other, value in (sizes or {}).items()}
    known[graph.symbols[name]] = split.dim

    def attempt(start: Graph) -> Stages:
        low = run_passes(start, sizes=known)
        return _cut(replace(low, origin=(*low.origin, name, sorted((sizes or {}).items()))), split)

    try:
        if name in (sizes or {}):
            raise Refusal("its size was fixed when the graph was compiled")
        with suppress(Refusal):
            return attempt(graph)
        return attempt(_as_written(graph))
    except Refusal as refusal:
        raise CompileError(f"cannot split {name}: {refusal.message}", refusal.span) from None


def _as_written(graph: Graph) -> Graph:
    """Expanded, so that no built-in rule on library ops applies. One may pick its method from all the rows."""
    expanded = Rewriter("expand", [expand], None, {}).graph(run_passes(graph, "rules"))
    return replace(expanded, rules=graph.rules)


def _cut(graph: Graph, split: Symbol) -> Stages:
    kinds, body = analyse(graph, split), graph.body
    axes = [kind.axis if isinstance(kind := kinds[node], Rows) else None for node in graph.outputs]
    rows = [node for node, axis in zip(graph.outputs, axes) if axis is not None]
    others = [node for node, axis in zip(graph.outputs, axes) if axis is None]
    shared = [node for node in body.nodes if isinstance(kinds[node], Shared) and not node.op.is_check]
    ending = prune(Region([], shared, others, body.assumes))
    partials = [node for node in ending.captures if node not in graph.inputs or kinds[node] is not Shared.SAME]
    _require_finishable(graph, kinds, ending, partials)
    totals = [Node(PARAMETER, {}, node.type, node.span, name=f"total {k}") for k, node in enumerate(partials)]
    sizes = {}
    if any(split in size.symbols for node in _owners(ending) for size in node.sizes):
        # The number of rows is one more partial sum, and the finish uses its total in place of the dim.
        count, total = scalar(Builder(), split.dim, I64), Symbol("all rows", low=1)
        body = replace(body, nodes=[*body.nodes, count])
        kinds[count], sizes[split] = Partial(add), total.dim
        partials.append(count)
        totals.append(Node(PARAMETER, {}, count.type, None, binds=((total, None),), name=total.name))
    if not rows and not partials:
        raise Refusal("no output depends on it")

    def stage(name: str, region: Region) -> Graph:
        names = [f"output{k}" for k in range(len(region.yields))]
        return replace(graph, body=prune(region), output_names=names, origin=(*graph.origin, name))

    copier = Rewriter("finish", [], None, sizes)
    copier.nodes.update(zip(partials, totals))
    return Stages(
        stage("block", replace(body, yields=[*rows, *partials])),
        stage("finish", replace(copier.region(ending), parameters=[*graph.inputs, *totals])) if others else None,
        [_combiner(kinds[node]) for node in partials],
        graph.outputs,
        axes,
    )


def _combiner(kind: Kind) -> str:
    """A loop may carry a SAME value beside its rows. The greatest of the blocks' equal copies is that value."""
    return kind.combine.ufunc.__name__ if isinstance(kind, Partial) else "maximum"


def _require_finishable(graph: Graph, kinds: Mapping[Node, Kind], ending: Region, partials: list[Node]) -> None:
    """The finish has no rows, and only the sizes that the inputs give or that it computes itself."""
    given = set(graph.symbols.values())
    bound = {symbol for owner in _owners(ending) for symbol, _ in owner.binds}
    for node in partials:
        if isinstance(kinds[node], Rows | Refusal):
            raise Refusal("this is needed whole, after the last block", node.span)
    for nodes, known in ((partials, given), (_owners(ending), given | bound)):
        for node in nodes:
            if any(not size.symbols <= known for size in (node.dims if node in partials else node.sizes)):
                raise Refusal("a size here depends on data", node.span)


def _owners(region: Region) -> list[Node]:
    parts = [(node, *node.results, *(p for inner in node.regions for p in inner.parameters)) for node in region.walk()]
    return list(leaves(parts))
