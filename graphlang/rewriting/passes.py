"""The passes, in order. Each also shares common subexpressions and drops dead code."""

from collections.abc import Mapping

from graphlang.dims import Dim, Symbol
from graphlang.errors import GraphError, suggest
from graphlang.ir.graph import Graph
from graphlang.rewriting import lowerings, simplify
from graphlang.rewriting.driver import Rewriter, Rule, Trace

FOLDING = [
    simplify.identity,
    simplify.unchanged_carry,
    simplify.fold_constants,
    simplify.known_int,
    simplify.proved_check,
    simplify.known_branch,
    simplify.no_trips,
]

PASSES: dict[str, list[Rule]] = {
    # First, so that the checks inside an op are statements of their own before a rule can remove it.
    "expand": [simplify.expand, *FOLDING],
    # After folding, which may make a gather's indices or a slice's bounds constant. The special gathers go first.
    "lower": [
        lowerings.empty_gather,
        lowerings.gather_of_one_index,
        lowerings.gather_to_loop,
        lowerings.scatter_to_loop,
        lowerings.slice_to_dynamic_ops,
        lowerings.band_to_select,
        simplify.identity,
    ],
    # Last, since lowering leaves chains of reshapes and transpositions, and constants to fold.
    "simplify": [
        *FOLDING,
        simplify.whole_update,
        simplify.reshape_of_reshape,
        simplify.transpose_of_transpose,
    ],
}


def settle(graph: Graph) -> Graph:
    """Finishes a graph from the front end, so that its text says all of it.

    Indexing and other macros leave no node of their own, so their requirements become statements. That had to wait
    until it was known which of them are live.
    """
    rewriter = Rewriter("settle", [simplify.identity, simplify.unchanged_carry], None, {})
    rewriter.settling = True
    return rewriter.graph(graph)


def run_passes(
    graph: Graph, until: str | None = None, trace: Trace | None = None, sizes: Mapping[Symbol, Dim] | None = None
) -> Graph:
    """`sizes` fixes some of the graph's symbols."""
    if until is not None and until not in PASSES:
        raise GraphError(f"there is no pass '{until}'{suggest(until, PASSES)} (the passes are {', '.join(PASSES)})")
    origin = (*graph.origin, "rewritten", until)
    for name, rules in PASSES.items():
        graph = Rewriter(name, rules, trace, sizes or {}).graph(graph)
        if trace is not None:
            trace.graphs[name] = graph
        if name == until:
            break
    graph.origin = origin
    return graph
