"""What every device's schedule asks about a kernel's loops: strides, work, and how to share out a reduction."""

from collections.abc import Iterator, Sequence
from typing import Literal

from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, binary, const, load, product, substitute, var, walk
from graphlang_runtime.program import Kernel, Store

NEAR_STRIDE = 4  # up to here, neighbouring points share their cache lines
UNKNOWN_TRIPS = 16

Stride = int | Literal["even", "irregular"]


def ceiling(top: Expr, bottom: Expr | int) -> Expr:
    return (top + bottom - 1) / bottom


def is_multiple(e: Expr, factor: Expr) -> bool:
    """Whether that shows in the way that it is written."""
    if e.value is not None and factor.value:
        return bool(e.value % factor.value == 0)
    if e is factor or e.value == 0 or e.op not in ("add", "sub", "mul"):
        return e is factor or e.value == 0
    return (any if e.op == "mul" else all)(is_multiple(arg, factor) for arg in e.args)


def accesses(store: Store) -> list[Expr]:
    """The store as expressions, with its target as a load."""
    return [load(store.value.dtype, store.address, store.index), store.value, store.guard]


def dependents(roots: Sequence[Expr], counter: Expr) -> list[Expr]:
    return [e for e in walk(roots, lambda e: e.args if counter in e.free else ()) if counter in e.free]


def strides(roots: Sequence[Expr], counter: Expr) -> dict[Expr, Stride]:
    """How each expression that depends on `counter` changes from one point to the next."""
    found: dict[Expr, Stride] = {}
    for e in dependents(roots, counter):
        steps = [found.get(arg, 0) for arg in e.args]
        if e is counter:
            found[e] = 1
        elif e.op == "prefetch":
            found[e] = steps[0]
        elif e.dtype is not I64 or e.op not in ("add", "sub", "mul") or "irregular" in steps:
            found[e] = "irregular"
        elif e.op == "mul":
            step, factor = steps[0], e.args[1].value
            known = isinstance(step, int) and factor is not None
            found[e] = step * factor if known else "even" if 0 in steps else "irregular"
        else:
            a, b = steps
            found[e] = (a + b if e.op == "add" else a - b) if isinstance(a, int) and isinstance(b, int) else "even"
    return found


def step_along(e: Expr, counter: Expr) -> Expr:
    """For a load whose index is not irregular, how far the index moves from one point to the next."""
    steps = {counter: const(1)}
    for part in dependents([e.args[1]], counter):
        if part is not counter:
            (a, b), (x, y) = part.args, (steps.get(arg, const(0)) for arg in part.args)
            steps[part] = x * b + a * y if part.op == "mul" else binary(part.op, x, y)
    return steps.get(e.args[1], const(0))


def is_strided(e: Expr, *counters: Expr) -> bool:
    """Whether it is a load whose index moves by a fixed step along each of the counters."""
    even = e.op == "load" and all(strides([e.args[1]], k).get(e.args[1]) != "irregular" for k in counters)
    return even and not any(step_along(e, k).free.intersection(counters) for k in counters)


def is_near(stride: Stride) -> bool:
    return isinstance(stride, int) and 0 < abs(stride) <= NEAR_STRIDE


def far_loads(value: Expr, counter: Expr) -> list[Expr]:
    """Those that do not move through memory in order along the counter."""
    steps = strides([value], counter)
    return [e for e in steps if e.op == "load" and not is_near(steps.get(e.args[1], 1))]


def is_slow(e: Expr) -> bool:
    return e.op == "library" or (e.op in ("div", "rem") and e.dtype.is_integer)


def always_computed(roots: Sequence[Expr]) -> Iterator[Expr]:
    """The parts of `roots` that are not inside a reduction or behind a condition."""
    return walk(roots, lambda e: e.args[:1] if e.op in ("when", "reduce") else e.args)


def always_valid(roots: Sequence[Expr], in_reductions: bool = False) -> Iterator[Expr]:
    """The parts of `roots` that could be computed at every point, though some are needed only at a few."""

    def is_closed(e: Expr) -> bool:
        return (e.op == "reduce" and not in_reductions) or (e.op == "when" and not e.attr)

    return walk(roots, lambda e: e.args[:1] if is_closed(e) else e.args)


def reducing(e: Expr, counter: Expr, count: Expr, item: Expr) -> Expr:
    """A reduction that combines as `e` does."""
    return Expr.of("reduce", e.dtype, count, item, *e.args[2:], attr=(counter, *e.attr[1:]))


def long_reductions(value: Expr, short: int) -> list[Expr]:
    """The outermost that are always computed, unless they are known to be `short`."""
    found = (e for e in always_computed([value]) if e.op == "reduce")
    return [e for e in found if e.args[1].op == "reduce" or not 0 <= (e.args[0].value or -1) <= short]


def in_parts(e: Expr, partials: Expr, most: int, grain: int) -> tuple[Kernel, Expr]:
    """A reduction as a kernel that fills up to `most` partials, and a reduction of those.

    The parts of an innermost loop are multiples of `grain`, a power of two. They do not depend on the threads, and so
    neither does the result.
    """
    (count, item, _, _), counter, part = e.args, e.attr[0], var("part")
    grain = 1 if item.op == "reduce" else grain
    length = (((count + (most - 1)) / most + (grain - 1)) & -grain).max(1)
    (moved,) = substitute([item], {counter: part * length + counter})
    parts = (count + length - 1) / length
    store = Store(partials, part, reducing(e, counter, length.min(count - part * length), moved))
    return Kernel((part,), (parts,), store), reducing(e, counter, parts, load(e.dtype, partials, counter))


def work(kernel: Kernel) -> Expr:
    """Roughly the number of operations on elements, for the host to compute."""

    def cost(root: Expr, loops: list[tuple[Expr, Expr]]) -> Expr:
        parts = list(walk([root], lambda e: () if e.op == "reduce" else e.args))
        inner = [e for e in parts if loops and loops[-1][0] in e.free]
        each = 1 + sum(e.dtype is not I64 for e in inner) // 8 + 8 * sum(map(is_slow, inner))
        total = product(extent for _, extent in loops) * each
        for e in parts:
            if e.op == "reduce" and e not in counted:
                counted.add(e)
                depth = max((k + 1 for k, (counter, _) in enumerate(loops) if counter in e.free), default=0)
                count = e.args[0].args[0] if e.args[0].op == "min" else e.args[0]
                known = not count.reads_memory and not any(counter in count.free for counter, _ in loops)
                total += cost(e.args[1], [*loops[:depth], (e.attr[0], count if known else const(UNKNOWN_TRIPS))])
        return total

    counted: set[Expr] = set()
    return cost(kernel.store.value, list(zip(kernel.counters, kernel.extents)))
