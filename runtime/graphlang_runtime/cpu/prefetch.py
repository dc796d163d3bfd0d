"""Asks for memory ahead of the loads that the processor cannot foresee."""

from graphlang_runtime.cpu.segments import borders
from graphlang_runtime.cpu.tasks import corner
from graphlang_runtime.expr import Expr, const, load, prefetching, product, reductions, substitute, walk
from graphlang_runtime.loops import always_valid, is_near, strides
from graphlang_runtime.program import Kernel

LOOKUPS_AHEAD = 4
SHORT_ROWS_AHEAD = 64
STRIPS_AHEAD = 8
BAND_ROWS_AHEAD = 4
UNCACHED_FROM = 4 << 20  # bytes


def with_prefetches(kernel: Kernel, wanted: Expr, later: dict[Expr, Expr] | None = None) -> Expr:
    """The kernel's value. `later` gives a counter's value some trips on, where that is not simply a greater one."""
    value, extents = kernel.store.value, dict(zip(kernel.counters, kernel.extents))
    totals = reductions(value)
    if not kernel.store.guard.value or any(e.args[0].free & extents.keys() for e in totals):
        return value
    changed, served = {}, set()
    for e in always_valid([value], in_reductions=True):
        if e.op == "load" and e.args[0] not in served:
            served.add(e.args[0])
            if place := _ahead(e.args[1], extents, [total.attr[0] for total in totals], later):
                changed[e] = load(e.dtype, prefetching(e.args[0], corner(e, place), wanted), e.args[1])
    (value,) = substitute([value], changed)
    return _in_a_band(kernel, value) if len(extents) > 1 and not totals else value


def _in_a_band(kernel: Kernel, value: Expr) -> Expr:
    """Where only a moving part of each row is read, asks for the same place in a later row."""
    row, column = kernel.counters[-2:]
    if not any(row in cond.free for cond in borders([value], column)):
        return value
    along, changed = strides([value], column), dict[Expr, tuple[Expr, Expr]]()
    wanted = product(kernel.extents, value.dtype.size) >= UNCACHED_FROM
    for e in always_valid([value]):
        if e.op == "load" and row in e.free and along.get(e.args[1]) == 1 and not any(a.reads_memory for a in e.args):
            ahead = prefetching(e.args[0], corner(e, {row: row + BAND_ROWS_AHEAD}), wanted)
            changed.setdefault(e.args[0], (e, load(e.dtype, ahead, e.args[1])))
    return substitute([value], dict(changed.values()))[0]


def _ahead(
    index: Expr, extents: dict[Expr, Expr], summed: list[Expr], later: dict[Expr, Expr] | None
) -> dict[Expr, Expr] | None:
    """Where the counters will be when it pays to have asked. The indices that are read there must be valid too."""
    *outer, column = extents
    steering = frozenset().union(*(part.free for part in walk([index]) if part.op == "load"))
    rows, inner = ([k for k in counters if k in index.free] for counters in (outer, [*summed, column]))
    along = [k for k in inner if is_near(strides([index], k)[index])]
    if looked_up := [k for k in rows if k in steering]:
        row, step = looked_up[-1], 1 if steering.intersection(inner) else LOOKUPS_AHEAD
        return later or ({row: (row + step).min(extents[row] - 1)} if along else None)
    if rows and inner == [column] and column in steering:  # a few columns of each row
        return {rows[-1]: rows[-1] + SHORT_ROWS_AHEAD, column: const(0)}
    if not index.reads_memory and along == [column] and len(inner) > 1:  # a strip of columns, all the way down
        return {inner[0]: inner[0] + STRIPS_AHEAD}
    return None
