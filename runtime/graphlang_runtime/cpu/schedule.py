"""How a kernel's loops map onto a CPU: which run in SIMD lanes, and which may be split among threads."""

from collections.abc import Sequence
from typing import NamedTuple

from graphlang_runtime.cpu.native import CACHE_LINE
from graphlang_runtime.dtypes import BOOL, C128
from graphlang_runtime.expr import Expr, const, loads_from, product, substitute, transform, walk
from graphlang_runtime.loops import NEAR_STRIDE, dependents, is_near, is_slow, strides
from graphlang_runtime.program import Kernel

GATHER_COST = 6  # per lane, in scalar operations, of which a core does several in a cycle
DIVISION_COST = 4
REDUCTION_REGISTERS = 4  # independent accumulators hide the latency of adding
UNROLLED_BODY = 60  # operations; a longer body hides latency by itself
UNROLLED_REDUCTION = 256  # operations
SHORT_LOOP = 4  # up to here, a loop of fixed length is unrolled
STREAM_FROM = 24 << 20  # bytes; an output this large would only push everything else out of the cache
STREAM_ROW = 1024  # bytes; a shorter row is streamed only if it fills whole cache lines
SHORT_REDUCTION = 16  # one known to be this short is worth neither a call nor reading the clock
PARTS = 64  # of a reduction to one value
LEAST_PART = 1 << 14


class Lanes(NamedTuple):
    """A loop runs `wide` points at a time while it can, and then `narrow` at a time under a mask."""

    wide: int
    narrow: int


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
        is_short = e.args[0].value is not None and e.args[0].value <= NEAR_STRIDE
        if not is_short and any(x in along and is_near(along[x.args[1]]) for x in scattered):
            return None
    per_lane = len(scattered) * GATHER_COST + sum(is_slow(e) for e in varying)
    operations = sum(DIVISION_COST if e.op == "div" else 1 for e, stride in varying.items() if stride == "irregular")
    used = min(width, extent.value or width)
    if operations + per_lane * width >= max(operations, 1) * used:
        return None
    looks_ahead = any(e.op == "prefetch" and e.reads_memory for e in varying)
    unroll = (reducing or bool(inner) or looks_ahead) and operations <= UNROLLED_BODY and not scattered
    return Lanes(width * (REDUCTION_REGISTERS if unroll else 1), width)


def unrolled(value: Expr) -> Expr:
    """With each short, fixed reduction written out, unless that would repeat a loop or a great deal."""

    def write_out(old: Expr, e: Expr) -> Expr:
        if e.op != "reduce" or not 0 < (count := e.args[0].value or 0) <= SHORT_LOOP:
            return e
        (item, total, combine), (counter, *operands) = e.args[1:], e.attr
        body = dependents([item], counter)
        if count * len(body) > UNROLLED_REDUCTION or any(part.op == "reduce" for part in body):
            return e
        for position in range(count):
            (own,) = substitute([item], {counter: const(position)})
            (total,) = substitute([combine], dict(zip(operands, (total, own))))
        return total

    return transform([value], write_out)[0]


def continued(e: Expr) -> Expr | None:
    """The item of a reduction, if it is one of the same kind and of a fixed length."""
    item = e.args[1]
    if item.op != "reduce" or item.args[2] is not e.args[2] or e.attr[0] in item.args[0].free:
        return None
    return item if substitute([item.args[3]], dict(zip(item.attr, e.attr)))[0] is e.args[3] else None


def streams(kernel: Kernel) -> Expr:
    """Whether to write past the cache, which saves reading each line before it is overwritten."""
    store = kernel.store
    rereads = loads_from(store.address, store.value)
    if rereads or not store.guard.value or strides([store.index], kernel.counters[-1]).get(store.index) != 1:
        return const(False, BOOL)
    loops = 2 if (kernel.extents[-1].value or SHORT_LOOP + 1) <= SHORT_LOOP else 1  # that make a row
    row = product(kernel.extents[-loops:], store.value.dtype.size)
    size = product(kernel.extents[:-loops]) * row
    pays = (size >= STREAM_FROM) & ((row >= STREAM_ROW) | (row & CACHE_LINE - 1).eq(0))
    return pays & (store.address & store.value.dtype.size - 1).eq(0)  # NumPy aligns complex numbers only by halves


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
