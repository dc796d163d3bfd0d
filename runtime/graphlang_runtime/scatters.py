"""Recognises a loop that scatters: each trip only works out a place, and writes a window there."""

from collections import Counter
from dataclasses import replace

from graphlang_runtime import program as p
from graphlang_runtime.expr import Expr, substitute


def find_scatter(loop: p.While, everywhere: Counter[Expr]) -> p.Kernel | None:
    """All the trips as one kernel, whose first loop still has an order. `everywhere` has the program's mentions."""
    if loop.cond.op != "lt" or len(loop.body) < 2 or not isinstance(kernel := loop.body[-2], p.Kernel):
        return None
    (counter, count), inside, store = loop.cond.args, p.mentions(p.Block([loop])), kernel.store
    known: dict[Expr, Expr] = {}
    for statement in loop.body[:-2]:
        if not isinstance(statement, p.Assign) or statement.target in known:
            return None
        if everywhere[statement.target] > inside[statement.target]:
            return None
        (known[statement.target],) = substitute([statement.value], known)
    if store.length is None or not store.guard.value or loop.body[-1] != p.Assign(counter, counter + 1):
        return None
    if any(size.free & {counter, *known} for size in (*kernel.extents, store.length)):
        return None
    index, value = substitute([store.index, store.value], known)
    store = replace(store, index=index, value=value)
    return replace(kernel, counters=(counter, *kernel.counters), extents=(count, *kernel.extents), store=store)
