"""Binary search, and the positions behind `nonzero` and `repeat`. Their inner loops do not branch on the data."""

from collections.abc import Callable
from functools import reduce

from graphlang_runtime.cpu.native import WORD, read
from graphlang_runtime.cpu.routine import Routine
from graphlang_runtime.cpu.threads import THREADS
from graphlang_runtime.dtypes import BOOL, I64
from graphlang_runtime.expr import Expr, const, load, select, stack, when
from graphlang_runtime.program import Code

SEARCH_WORK = 8  # operations for each value
BATCH = 64  # searches that advance together, so that their loads overlap
PARTS = 64  # of the counts, for threads to share
LEAST_PART = 1 << 12
AHEAD = 4  # copies of a position that are written whatever its count, where there is room
BLOCK = WORD  # entries of a mask that are skipped at once if none holds
GAP = 4 * BLOCK  # likewise


def _precedes(a: Expr, b: Expr) -> Expr:
    """NaN comes last."""
    return ~(a >= b) & a.eq(a)


def searchsorted(code: Routine, out: Expr, x: Expr, values: Expr, n: Expr, count: Expr, right: Expr) -> None:
    """The answer is always from `place` to `place + length`, and each round halves the length."""
    dtype = code.dtype
    with (
        code.shared(count, count * SEARCH_WORK, [out, x, values, n, right]) as (first, last),
        code.span("start", first, last, BATCH) as start,
    ):
        places, size = code.let("places", out + start * WORD), code.let("size", (last - start).min(BATCH))
        length, half = code.let("length", n), code.let("half", 0)

        def advanced(j: Expr, passes: Callable[[Expr, Expr], Expr]) -> Expr:
            probe = load(dtype, x + (half - 1) * dtype.size, read(places, j))
            return read(places, j) + (half & -passes(probe, load(dtype, values, start + j)).to(I64))

        code.fill(places, size, lambda j: const(0))
        with code.repeat(length > 0):
            code.set(half, (length + 1) >> 1)
            with code.when(right.ne(0)):
                code.fill(places, size, lambda j: advanced(j, lambda a, b: ~_precedes(b, a)))
            with code.otherwise():
                code.fill(places, size, lambda j: advanced(j, _precedes))
            code.set(length, length - half)


def positions(code: Routine, out: Expr, counts: Expr, n: Expr, total: Expr) -> None:
    """Writes each position as often as its count says. The sums of the parts tell each where to begin."""
    length = code.let("length", (n / select(read(THREADS) > 1, PARTS, 1) + 1).max(LEAST_PART))
    parts, ends = code.let("parts", n / length + 1), code.let("ends", stack(PARTS + 1))

    def count(i: Expr) -> Expr:
        given = load(code.dtype, counts, i).to(I64)
        return given if code.dtype is BOOL else given.max(0).min(total)

    def add(a: Expr, b: Expr) -> Expr:
        return a + b if code.dtype is BOOL else (a + b).min(total)

    captured = [out, counts, n, total, length, ends]
    with code.shared(parts - 1, n / 4, captured) as (first, last), code.span("part", first, last) as part:
        start = code.let("start", part * length)
        code.store(ends, part + 1, code.fold(length, lambda i: count(start + i), 0, add))
    code.store(ends, 0, 0)
    with code.count("part", parts - 1) as part:
        code.store(ends, part + 1, (read(ends, part) + read(ends, part + 1)).min(total))
    code.store(ends, parts, total)
    with code.shared(parts, n + total, captured) as (first, last):
        i, stop = code.let("i", first * length), code.let("stop", (last * length).min(n))
        place, end = code.let("place", read(ends, first)), code.let("end", read(ends, last))
        with code.repeat((i < stop) & (place < end)):
            (_skim_mask if code.dtype is BOOL else _skim_counts)(code, out, counts, i, stop, place, end)
            with code.when(i < stop):
                times = code.let("times", count(i).min(end - place))
                code.fill(out + place * WORD, times, lambda j: i)
                code.set(place, place + times)
                code.set(i, i + 1)
        code.fill(out + place * WORD, end - place, lambda j: const(0))


def _skim_mask(code: Code, out: Expr, mask: Expr, i: Expr, stop: Expr, place: Expr, end: Expr) -> None:
    """While there is room, writes every position, and moves on past those that are wanted."""
    never, words = const(False, BOOL), [read(mask + i, k) for k in range(GAP // WORD)]
    with code.repeat(when(i + BLOCK <= stop, words[0].eq(0) | (place + BLOCK <= end), never)):
        with code.when(words[0].ne(0)):
            for offset in range(BLOCK):
                code.store(out, place, i + offset)
                code.set(place, place + load(BOOL, mask, i + offset).to(I64))
            code.set(i, i + BLOCK)
        with code.otherwise():
            code.set(i, i + BLOCK)
            with code.repeat(when(i + GAP <= stop, reduce(Expr.__or__, words).eq(0), never)):
                code.set(i, i + GAP)


def _skim_counts(code: Code, out: Expr, counts: Expr, i: Expr, stop: Expr, place: Expr, end: Expr) -> None:
    """Likewise, while the counts are small."""
    times = read(counts, i.min(stop - 1))
    with code.repeat((i < stop) & (place + AHEAD <= end) & (times <= AHEAD)):
        step = code.let("step", times.max(0).min(AHEAD))
        for offset in range(AHEAD):
            code.store(out, place + offset, i)
        code.set(place, place + step)
        code.set(i, i + 1)
