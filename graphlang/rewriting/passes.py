"""The passes, in order. Each also shares common subexpressions and drops dead code."""

from collections.abc import Mapping

from graphlang.dims import Dim, Symbol
from graphlang.errors import GraphError, suggest
from graphlang.ir.graph import Graph
from graphlang.rewriting import lowerings, simplify
from graphlang.rewriting.driver import Rewriter, Rule, Trace

FOLDING = [simplify.fold_constants, simplify.known_int, simplify.proved_check, simplify.known_branch, simplify.no_trips]

PASSES: dict[str, list[Rule]] = {
    # First, so that every check is a statement of its own before a rule can remove the op that it belongs to.
    "expand": [simplify.expand, *FOLDING],
    # After folding, which may make a gather's indices or a slice's bounds constant. The special gathers go first.
    "lower": [
        lowerings.empty_gather,
        lowerings.gather_of_one_index,
        lowerings.gather_to_loop,
        lowerings.scatter_to_loop,
        lowerings.slice_to_dynamic_ops,
        lowerings.band_to_select,
    ],
    # Last, since lowering leaves reshapes and slices that do nothing.
    "simplify": [
        *FOLDING,
        simplify.identity,
        simplify.whole_update,
        simplify.reshape_of_reshape,
        simplify.transpose_of_transpose,
    ],
}


def run_passes(
    graph: Graph, until: str | None = None, trace: Trace | None = None, sizes: Mapping[Symbol, Dim] | None = None
) -> Graph:
    """`sizes` fixes some of the graph's symbols."""
    if until is not None and until not in PASSES:
        raise GraphError(f"there is no pass '{until}'{suggest(until, PASSES)} (the passes are {', '.join(PASSES)})")
    origin = (*graph.origin, "rewritten", until)
    for name, rules in PASSES.items():
        graph = Rewriter(name, rules, trace, sizes or {}).graph(graph)
        if name == until:
            break
    graph.origin = origin
    return graph
