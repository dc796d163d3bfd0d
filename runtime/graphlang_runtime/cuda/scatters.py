"""Loops that scatter, as parallel kernels."""

from dataclasses import replace

from graphlang_runtime import program as p
from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, const, load, loads_from, var


def in_parallel(kernel: p.Kernel) -> list[p.Statement] | None:
    """A scatter with all trips at once, if each sets or adds to what is there.

    Additions are atomic. Where trips set the same element, each first puts its number in a table of the latest writer.
    """
    counter, target, index, value = kernel.counters[0], kernel.store.address, kernel.store.index, kernel.store.value
    assert kernel.store.length

    def everywhere(store: p.Store) -> p.Kernel:
        return replace(kernel, store=store)

    def reads_target(e: Expr) -> bool:
        return bool(loads_from(target, e, index))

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
