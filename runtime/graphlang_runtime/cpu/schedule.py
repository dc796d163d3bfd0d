"""How a kernel's loops map onto a CPU: which run in SIMD lanes, which may be split among threads, and the work."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

from graphlang_runtime.cpu.native import CACHE_LINE
from graphlang_runtime.dtypes import BOOL, C128, I64
from graphlang_runtime.expr import Expr, const, load, substitute, var, walk
from graphlang_runtime.program import Kernel, Store

NEAR_STRIDE = 4  # up to here, one wide load and a shuffle beat a gather
GATHER_COST = 6  # per lane, in scalar operations, of which a core does several in a cycle
REDUCTION_REGISTERS = 4  # independent accumulators hide the latency of adding
UNROLLED_BODY = 60  # operations; a longer body hides latency by itself
UNKNOWN_TRIPS = 16
MAX_BORDERS = 8
SHORT_LOOP = 4  # up to here, a loop of fixed length is unrolled
STREAM_FROM = 24 << 20  # bytes; an output this large would only push everything else out of the cache
STREAM_ROW = 1024  # bytes; a shorter row is streamed only if it fills whole cache lines
TILE = 128  # columns of a transposing kernel that are done together
PARTS = 64  # of a reduction to one value; a fixed number, so that the result does not depend on the threads
LEAST_PART = 1 << 14

Stride = int | Literal["even", "irregular"]


class Lanes(NamedTuple):
    """A loop runs `wide` points at a time while it can, and then `narrow` at a time under a mask."""

    wide: int
    narrow: int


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


def borders(roots: Sequence[Expr], counter: Expr) -> dict[Expr, tuple[int, int]]:
    """The comparisons that decide a `when` and flip at most once along the loop: which side moves, and which way."""
    steps = strides(roots, counter)
    conds = [e.args[0] for e in steps if e.op == "when"] + [root for root in roots if root.dtype is BOOL]
    found = {}
    for e in walk(conds, lambda e: e.args if e.op in ("and", "or", "xor") else ()):
        moves = [steps.get(arg, 0) for arg in e.args]
        inner = any(other.op == "reduce" and other.attr[0] in e.free for other in steps)
        if e.op in ("lt", "le") and not e.reads_memory and not inner and set(moves) in ({0, 1}, {0, -1}):
            side = int(moves[0] == 0)
            found[e] = side, 1 if moves[side] == 1 else -1
    return found if len(found) <= MAX_BORDERS else {}


def is_near(stride: Stride) -> bool:
    return isinstance(stride, int) and 0 < abs(stride) <= NEAR_STRIDE


def choose_lanes(roots: Sequence[Expr], counter: Expr, extent: Expr, vector_bits: int, reducing: bool) -> Lanes | None:
    """The widths for the loop over `counter`; None if scalar code, or lanes in an inner reduction, are faster."""
    varying = strides(roots, counter)
    inner = [e for e in varying if e.op == "reduce"]
    if any(e.dtype is C128 for e in varying) or any(e.args[0] in varying for e in inner):
        return None
    data = [e.dtype.bits for e in varying if e.op == "load" or e.dtype.kind == "f"]
    width = vector_bits // max(data, default=32)
    scattered = {e for e in varying if e.op == "load" and not is_near(varying[e.args[1]])}
    for e in inner:
        along = strides([e.args[1]], e.attr[0])
        if (
            any(x in along and is_near(along[x.args[1]]) for x in scattered)
            and (e.args[0].value or width) > NEAR_STRIDE
        ):
            return None
    per_lane = len(scattered) * GATHER_COST + sum(_is_scalar_only(e) for e in varying)
    operations = sum(stride == "irregular" for stride in varying.values())
    used = min(width, extent.value or width)
    if operations + per_lane * width >= max(operations, 1) * used:
        return None
    unroll = (reducing or bool(inner)) and operations <= UNROLLED_BODY and not scattered
    return Lanes(width * (REDUCTION_REGISTERS if unroll else 1), width)


def _is_scalar_only(e: Expr) -> bool:
    return e.op == "library" or (e.op in ("div", "rem") and e.dtype.is_integer)


def streams(kernel: Kernel) -> Expr:
    """Whether to write past the cache, which saves reading each line before it is overwritten."""
    store = kernel.store
    rereads = any(e.op == "load" and e.args[0] is store.address for e in walk([store.value]))
    if (
        rereads
        or transposes(kernel)
        or not store.guard.value
        or strides([store.index], kernel.counters[-1]).get(store.index) != 1
    ):
        return const(False, BOOL)
    row = kernel.extents[-1] * store.value.dtype.size
    size = reduce(Expr.__mul__, kernel.extents[:-1], row)
    return (size >= STREAM_FROM) & ((row >= STREAM_ROW) | (row & CACHE_LINE - 1).eq(0))


def transposes(kernel: Kernel) -> bool:
    """Whether some load runs along the last loop but one and across the last, so that tiles suit the cache better."""
    if len(kernel.counters) < 2 or any(e.op == "reduce" for e in walk([kernel.store.value])):
        return False
    down, across = (strides([kernel.store.value], counter) for counter in kernel.counters[-2:])
    loads = [e.args[1] for e in across if e.op == "load" and e in down]
    return any(
        down[index] in (1, -1) and across[index] != "irregular" and not is_near(across[index]) for index in loads
    )


def in_parts(e: Expr, partials: Expr) -> tuple[Kernel, Expr]:
    """A reduction as a kernel that fills `partials`, and a short reduction of those."""
    count, item, identity, combine = e.args
    counter, part = e.attr[0], var("part")
    least = 1 if item.op == "reduce" else LEAST_PART
    length = (((count + (PARTS - 1)) / PARTS + (least - 1)) & -least).max(1)
    (moved,) = substitute([item], {counter: part * length + counter})
    partial = Expr.of("reduce", e.dtype, length.min(count - part * length), moved, identity, combine, attr=e.attr)
    parts = (count + length - 1) / length
    total = Expr.of("reduce", e.dtype, parts, load(e.dtype, partials, counter), identity, combine, attr=e.attr)
    return Kernel((part,), (parts,), Store(partials, part, partial)), total


def splittable(kernel: Kernel) -> int:
    """How many of the outer loops threads may share. Splitting below a row's reduction would repeat it."""
    levels = len(kernel.counters)
    if levels > 1 and (kernel.extents[-1].value or SHORT_LOOP + 1) <= SHORT_LOOP:
        levels -= 1
    for e in walk([kernel.store.value], lambda e: () if e.op == "reduce" else e.args):
        if e.op == "reduce":
            levels = min(
                levels, max((k + 1 for k, counter in enumerate(kernel.counters) if counter in e.free), default=1)
            )
    return levels


def work(kernel: Kernel) -> Expr:
    """Roughly the number of operations on elements, for the host to compute."""

    def cost(root: Expr, loops: list[tuple[Expr, Expr]]) -> Expr:
        def points(count: int) -> Expr:
            return reduce(Expr.__mul__, [extent for _, extent in loops[:count]], const(1))

        parts = list(walk([root], lambda e: () if e.op == "reduce" else e.args))
        inner = [e for e in parts if loops and loops[-1][0] in e.free]
        total = points(len(loops)) * (
            1 + sum(e.dtype is not I64 for e in inner) // 8 + 8 * sum(map(_is_scalar_only, inner))
        )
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
