"""Loops that scatter, as parallel kernels."""

from dataclasses import replace

from graphlang_runtime import program as p
from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, const, load, substitute, var, walk


def in_parallel(loop: p.While, outside: set[Expr]) -> list[p.Statement] | None:
    """The loop's effect with all trips at once, if a trip only works out a place and sets or adds to what is there.

    Additions are atomic. Where trips set the same element, each first puts its number in a table of the latest writer.
    `outside` holds the variables that other statements mention.
    """
    if loop.cond.op != "lt" or len(loop.body) < 2 or not isinstance(kernel := loop.body[-2], p.Kernel):
        return None
    counter, count = loop.cond.args
    known: dict[Expr, Expr] = {}
    for statement in loop.body[:-2]:
        if not isinstance(statement, p.Assign) or statement.target in outside or statement.target in known:
            return None
        (known[statement.target],) = substitute([statement.value], known)
    if kernel.store.length is None or not kernel.store.guard.value or loop.body[-1] != p.Assign(counter, counter + 1):
        return None
    target, (index, value) = kernel.store.address, substitute([kernel.store.index, kernel.store.value], known)
    if any(size.free & {counter, *known} for size in (*kernel.extents, kernel.store.length)):
        return None

    def everywhere(store: p.Store) -> p.Kernel:
        return replace(kernel, counters=(counter, *kernel.counters), extents=(count, *kernel.extents), store=store)

    def reads_target(e: Expr) -> bool:
        return any(part.op == "load" and part.args[0] is target for part in walk([e, index]))

    old = load(value.dtype, target, index)
    if value.op == "add" and old in value.args and value.dtype.bits in (32, 64):
        addend = value.args[value.args[0] is old]
        return None if reads_target(addend) else [everywhere(p.Store(target, index, addend, atomic="add"))]
    if reads_target(value):
        return None
    latest = var("latest")
    return [
        p.Allocate(p.Array(latest, I64, (kernel.store.length,)), p.OUT_OF_MEMORY),
        everywhere(p.Store(latest, index, const(0))),
        everywhere(p.Store(latest, index, counter, atomic="max")),
        everywhere(p.Store(target, index, value, guard=load(I64, latest, index).eq(counter))),
        p.Release(latest),
    ]
