"""The passes, in order. Each also shares common subexpressions and drops dead code."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from graphlang.dims import Dim, Symbol
from graphlang.errors import GraphError, suggest
from graphlang.ir.graph import Graph
from graphlang.ir.node import Node
from graphlang.rewriting import lowerings, simplify
from graphlang.rewriting.attention import softmax_over_a_band
from graphlang.rewriting.driver import Rewriter, Rule, Trace
from graphlang.rewriting.pattern import Pattern
from graphlang.rewriting.written import Declined, Progress, as_rule, built_in

FOLDING = [
    simplify.identity,
    simplify.unchanged_carry,
    simplify.fold_constants,
    simplify.known_int,
    simplify.proved_check,
    simplify.known_branch,
    simplify.no_trips,
]

LOWERINGS = [  # the special gathers go first
    lowerings.empty_gather,
    lowerings.gather_of_one_index,
    lowerings.gather_to_loop,
    lowerings.scatter_to_loop,
    lowerings.slice_to_dynamic_ops,
    lowerings.band_to_select,
]

# Each pass's rules, given the user's and the built-in algebraic ones.
PASSES: dict[str, Callable[[list[Rule], list[Rule]], list[Rule]]] = {
    # Alone at first, so that they see the graph as it was written.
    "rules": lambda users, algebra: users,
    # While library ops, gathers and bands are still one node each.
    "algebra": lambda users, algebra: [*users, simplify.identity, *algebra, softmax_over_a_band],
    "expand": lambda users, algebra: [simplify.expand, *FOLDING],
    # After folding, which may make a gather's indices or a slice's bounds constant.
    "lower": lambda users, algebra: [*LOWERINGS, simplify.identity],
    # Lowering leaves chains of reshapes and slices, and constants to fold. Whatever a rule builds is lowered in turn.
    "simplify": lambda users, algebra: [*users, *FOLDING, *algebra, simplify.expand, *LOWERINGS],
}


def settle(graph: Graph) -> Graph:
    """Finishes a graph from the front end, so that its text says all of it.

    Indexing and other macros leave no node of their own, so their requirements become statements. That had to wait
    until it was known which of them are live.
    """
    rules = [simplify.identity, simplify.unchanged_carry]
    return Rewriter("settle", rules, None, {}, keeps_calls=True, settling=True).graph(graph)


def run_passes(
    graph: Graph, until: str | None = None, trace: Trace | None = None, sizes: Mapping[Symbol, Dim] | None = None
) -> Graph:
    """`sizes` fixes some of the graph's symbols."""
    if until is not None and until not in PASSES:
        raise GraphError(f"there is no pass '{until}'{suggest(until, PASSES)} (the passes are {', '.join(PASSES)})")
    absent = Declined(Progress.OP, "no match: its outermost op does not come up")
    nearest = {pattern: (absent, pattern.span) for pattern in graph.rules}

    def declined(pattern: Pattern, why: Declined, node: Node) -> None:
        if why.progress > nearest[pattern][0].progress:
            nearest[pattern] = why, node.span

    users = [as_rule(pattern, declined) for pattern in graph.rules]
    for name, choose in PASSES.items():
        if rules := choose(users, built_in()):
            keeps_calls = bool(users) and name in ("rules", "algebra")
            graph = Rewriter(name, rules, trace, sizes or {}, [simplify.expand, *LOWERINGS], keeps_calls).graph(graph)
        if trace is not None:
            trace.graphs[name] = graph
        if name == until:
            break
    if trace is not None:
        fired = {step.rule.name for step in trace.steps if step.rule.is_users}
        trace.unfired = {p.name: (why.reason, span) for p, (why, span) in nearest.items() if p.name not in fired}
    return replace(graph, origin=(*graph.origin, "rewritten", until), rules=())
