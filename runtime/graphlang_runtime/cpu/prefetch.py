"""Asks for memory ahead of the loads that the processor cannot foresee."""

from graphlang_runtime.cpu.tasks import corner
from graphlang_runtime.expr import Expr, const, load, prefetching, substitute, walk
from graphlang_runtime.loops import is_near, strides
from graphlang_runtime.program import Kernel

ROWS_AHEAD = 4  # of those that are looked up
SHORT_ROWS_AHEAD = 64


def _sure_loads(value: Expr) -> list[Expr]:
    """Those that are valid at every point of the kernel and of its reductions, provided that they run at all."""
    parts = walk([value], lambda e: e.args[:1] if e.op == "when" and not e.attr else e.args)
    return [e for e in parts if e.op == "load" and e.args[1].reads_memory]


def with_prefetches(kernel: Kernel, later: dict[Expr, Expr] | None = None) -> Expr:
    """The kernel's value. `later` gives a counter's value some trips on, where that is not simply a greater one."""
    value, column, extents = kernel.store.value, kernel.counters[-1], dict(zip(kernel.counters, kernel.extents))
    reductions = [e for e in walk([value]) if e.op == "reduce"]
    if not kernel.store.guard.value or any(e.args[0].free & extents.keys() for e in reductions):
        return value
    inner, changed, tables = [column, *(e.attr[0] for e in reductions)], {}, set()
    for e in _sure_loads(value):
        address, index = e.args
        steering = frozenset().union(*(part.free for part in walk([index]) if part.op == "load"))
        rows = [counter for counter in kernel.counters[:-1] if counter in index.free]
        if not rows or address in tables:
            continue
        looked_up = [counter for counter in rows if counter in steering]
        if looked_up and any(is_near(strides([index], k).get(index, 0)) for k in inner):
            row, step = looked_up[-1], 1 if steering.intersection(inner) else ROWS_AHEAD
            place = later or {row: (row + step).min(extents[row] - 1)}
            changed[e] = load(e.dtype, prefetching(address, corner(e, place)), index)
        elif not looked_up and index.free.intersection(inner) == {column}:
            ahead = corner(e, {rows[-1]: rows[-1] + SHORT_ROWS_AHEAD, column: const(0)})
            changed[e] = load(e.dtype, prefetching(address, ahead), index)
        tables.add(address)
    return substitute([value], changed)[0]
