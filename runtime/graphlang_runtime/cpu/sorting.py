"""Sorting and selection along rows.

Every order here is one of integer keys, which NumPy's vectorised quicksort sorts fastest. That sort is not stable, so
where positions are wanted each key is packed into a word above its position, and no two words are equal. Threads share
the rows. With too few rows they share each in bands: ranges of keys, which need no merging afterwards.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphlang_runtime.cpu.native import WORD, on_stack, read
from graphlang_runtime.cpu.routine import Item, Routine
from graphlang_runtime.cpu.threads import THREADS
from graphlang_runtime.dtypes import DTYPES, I32, I64, U64, DType
from graphlang_runtime.expr import Expr, const, load, select, stack, var, when
from graphlang_runtime.program import Code

SORT_WORK = 16  # operations for each element
BANDS_FROM = 1 << 15  # elements in a row
MAX_BANDS = 8  # each reads the whole row
SAMPLES = 1024  # that the borders of bands are chosen from
BLOCK = 512  # elements whose keys are made together before those of a band are picked
UNROLLED = 8
FEW = 8  # keys, which insertion sorts faster
DIGITS = 256  # of a radix sort, which pays for narrow keys in rows at least this long
LEAST_GROUPS = 16


def key_type(dtype: DType) -> DType:
    return I64 if dtype.bits == 64 else I32


def to_key(x: Expr) -> Expr:
    """A signed integer with the same order. Both zeros give 0, and every NaN gives the greatest key."""
    keys = key_type(x.dtype)
    least, greatest = keys.limits
    if x.dtype.kind == "f":
        magnitude = x.bits_as(keys) & greatest
        return select(x.ne(x), greatest, select(x.bits_as(keys) < 0, -magnitude, magnitude))
    return x.to(keys) ^ (least if x.dtype.limits[1] > greatest else 0)


def from_key(key: Expr, dtype: DType) -> Expr:
    least, greatest = key.dtype.limits
    if dtype.kind == "f":
        return select(key < 0, -key | least, key).bits_as(dtype)
    return (key ^ (least if dtype.limits[1] > greatest else 0)).to(dtype)


def _distance(key: Expr, base: Expr) -> Expr:
    return (key - base).to(DTYPES[f"u{key.dtype.bits}"])


def _quicksort(code: Routine, dtype: DType, address: Expr, count: Expr) -> None:
    with code.when(count > FEW):
        code.run(f"numpy_sort_{dtype}", address, count, 0)
    with code.otherwise(), code.span("i", const(1), count) as i:
        carried = code.let("carried", load(dtype, address, i))
        with code.count("j", i) as j:
            held = code.let("held", load(dtype, address, j))
            code.store(address, j, held.min(carried))
            code.set(carried, held.max(carried))
        code.store(address, i, carried)


def _bit_length(code: Code, number: Expr) -> Expr:
    rest, length = code.let("rest", number.to(U64)), code.let("length", 0)
    for width in (32, 16, 8, 4, 2, 1):
        shift = code.let("shift", select((rest >> width).ne(0), width, 0))
        code.set(rest, rest >> shift.to(U64))
        code.set(length, length + shift)
    return code.let("length", length + rest.to(I64))


class Band(NamedTuple):
    """The keys from `low` to `high` of a row of n elements, which take `size` places from `first` on."""

    row: Expr
    n: Expr
    low: Expr
    high: Expr
    first: Expr
    size: Expr

    def holds(self, key: Expr) -> Expr:
        return _distance(key, self.low) <= _distance(self.high, self.low)

    def collect(self, code: Routine, target: Expr, key: Item, item: Item) -> None:
        """Writes the items of its elements in order. No branch depends on a key."""
        with code.when(self.size.eq(self.n)):
            code.fill(target, self.n, item)
        with code.otherwise():
            items, wanted, found = (
                code.let("items", stack(BLOCK)),
                code.let("wanted", stack(BLOCK)),
                code.let("found", 0),
            )
            with code.span("start", const(0), self.n, BLOCK) as start:
                length, kept = code.let("length", (self.n - start).min(BLOCK)), code.let("kept", 0)
                dtype = item(start).dtype
                code.fill(items, length, lambda j: item(start + j))
                code.fill(wanted, BLOCK, lambda j: when(j < length, self.holds(key(start + j)).to(I32), const(0, I32)))
                with code.span("j", const(0), length, UNROLLED) as j:
                    for offset in range(UNROLLED):
                        code.store(items, kept, load(dtype, items, j + offset))
                        code.set(kept, kept + load(I32, wanted, j + offset).to(I64))
                code.set(kept, kept.min(self.size - found))
                code.fill(target + found * dtype.size, kept, lambda j: load(dtype, items, j))
                code.set(found, found + kept)


def _keys(code: Routine, source: Expr, descending: bool = False) -> Item:
    return lambda i: to_key(load(code.dtype, source, i)) ^ -descending


def _count(code: Routine, n: Expr, holds: Item) -> Expr:
    return code.fold(n, lambda i: holds(i).to(I64), 0, Expr.__add__)


@contextmanager
def _bands(code: Routine, out: Expr, x: Expr, rows: Expr, n: Expr, *captured: Expr) -> Iterator[Band]:
    """Runs the block for each band of each row."""
    keys = key_type(code.dtype)
    bands = code.let("bands", select(n < BANDS_FROM, 1, (read(THREADS) / rows).max(1).min(MAX_BANDS)))
    with (
        code.shared(rows * bands, rows * n * SORT_WORK, [out, x, n, bands, *captured]) as (start, stop),
        code.span("task", start, stop) as task,
    ):
        row, first, last = code.let("row", task), code.let("first", 0), code.let("last", n)
        low, high = (code.let("border", const(limit, keys)) for limit in keys.limits)
        with code.when(bands > 1):
            code.set(row, task / bands)
            key, sample = _keys(code, x + row * n * code.dtype.size), code.let("sample", stack(SAMPLES))
            with code.count("i", SAMPLES) as i:
                code.store(sample, i, key(i * (n / SAMPLES)))
            _quicksort(code, keys, sample, code.let("samples", SAMPLES))
            for side, (border, place) in enumerate([(low, first), (high, last)]):
                number = code.let("number", task % bands + side)
                with code.when((number > 0) & (number < bands)):
                    cut = code.let("cut", load(keys, sample, number * SAMPLES / bands))
                    code.set(border, cut + (1 - side))
                    code.set(place, _count(code, n, lambda i: key(i) <= cut))  # noqa: B023
        with code.when(first < last):
            yield Band(row, n, low, high, first, last - first)


@contextmanager
def _scratch(code: Routine, words: Expr, lacking: Expr) -> Iterator[Expr]:
    """Runs the block with memory of its own, or notes in `lacking` that there is none."""
    memory = code.run("graphlang_allocate", words * WORD)
    with code.when(memory.ne(0)):
        yield memory
        code.run("graphlang_release", memory)
    with code.otherwise():
        code.store(lacking, 0, words)


def sort(code: Routine, out: Expr, x: Expr, rows: Expr, n: Expr) -> None:
    dtype, keys, lacking = code.dtype, key_type(code.dtype), on_stack(code, [0])
    with _bands(code, out, x, rows, n, lacking) as band:
        source, target = (code.let("row", address + band.row * n * dtype.size) for address in (x, out))
        key, own = _keys(code, source), target + band.first * dtype.size

        def sort_in(memory: Expr) -> None:
            band.collect(code, memory, key, key)
            _quicksort(code, keys, memory, band.size)
            if dtype is not keys:
                code.fill(own, band.size, lambda i: from_key(load(keys, memory, i), dtype))

        if dtype.size == keys.size:
            sort_in(own)
        else:
            with _scratch(code, band.size / 2 + 1, lacking) as memory:
                sort_in(memory)
        if dtype.kind == "f":
            _restore_ties(code, band, source, target)
    code.give(read(lacking))


def _restore_ties(code: Routine, band: Band, source: Expr, target: Expr) -> None:
    """Keys forget the signs of zeros and the bits of NaNs, so those are copied again, in their first order."""
    key, keys = _keys(code, source), key_type(code.dtype)

    def is_lost(i: Expr) -> Expr:
        x = load(code.dtype, source, i)
        return x.ne(x) | x.bits_as(keys).eq(keys.limits[0])

    with code.when(code.fold(band.n, is_lost, False, Expr.__or__)), code.count("kind", 2) as kind:
        tie = code.let("tie", kind.to(keys) * keys.limits[1])
        with code.when(band.holds(tie)):
            place = _count(code, band.n, lambda i: key(i) < tie)
            with code.count("i", band.n) as i, code.when(key(i).eq(tie) & (place < band.n)):
                code.store(target, place, load(code.dtype, source, i))
                code.set(place, place + 1)


class Packing(NamedTuple):
    """A word has a position in its low `width` bits, under the bits of `key - least` that follow the first `skip`."""

    least: Expr
    skip: Expr
    width: Expr

    @property
    def mask(self) -> Expr:
        return (const(1) << self.width) - 1

    def word(self, key: Expr, position: Expr) -> Expr:
        return ((key.to(I64) - self.least) << self.skip) & ~self.mask | position


def _settle(code: Routine, words: Expr, count: Expr, source: Expr, packing: Packing, descending: bool) -> None:
    """Sorts packed words. Where their keys did not fit, each run that ties so far is sorted again by the next bits."""
    name = f"{code.name}_settle"
    parameters = list(map(var, ["words", "count", "source", *Packing._fields]))
    code.run(name, words, count, source, *packing)
    with code.function(name, parameters):
        (words, count, source), packing = parameters[:3], Packing(*parameters[3:])
        _quicksort(code, U64, words, count)
        rest, start = packing._replace(skip=packing.skip + 64 - packing.width), code.let("start", 0)
        with code.when(rest.skip < 64), code.span("end", const(1), count + 1) as end:
            differs = ((read(words, end.min(count - 1)) ^ read(words, end - 1)) & ~packing.mask).ne(0)
            with code.when(differs | end.eq(count)):
                with code.when(end - start > 1):
                    with code.span("i", start, end) as i:
                        position = read(words, i) & packing.mask
                        code.store(words, i, rest.word(_keys(code, source, descending)(position), position))
                    code.run(name, words + start * WORD, end - start, source, *rest)
                code.set(start, end)


def _whole_keys(keys: DType, width: Expr) -> Packing:
    return Packing(const(keys.limits[0]), const(64 - keys.bits), width)


def argsort(code: Routine, out: Expr, x: Expr, rows: Expr, n: Expr) -> None:
    if code.dtype.bits <= 16:
        with code.when(n >= DIGITS):
            _radix_argsort(code, out, x, rows, n)
    keys, width = key_type(code.dtype), _bit_length(code, n - 1)
    with _bands(code, out, x, rows, n, width) as band:
        source = code.let("source", x + band.row * n * code.dtype.size)
        words = code.let("words", out + (band.row * n + band.first) * WORD)
        key, packing = _keys(code, source), _whole_keys(keys, width)
        if keys is I64:  # keys that lie close together fit in the words after all
            least = code.fold(n, key, keys.limits[1], Expr.min)
            spread = code.fold(n, lambda i: key(i) - least, 1, Expr.__or__)
            packing = Packing(least, code.let("skip", 64 - _bit_length(code, spread)), width)
        band.collect(code, words, key, lambda i: packing.word(key(i), i))
        _settle(code, words, band.size, source, packing, False)
        code.fill(words, band.size, lambda i: read(words, i) & packing.mask)


def _radix_argsort(code: Routine, out: Expr, x: Expr, rows: Expr, n: Expr) -> None:
    """A counting sort by each byte, from the lowest."""
    dtype, lacking = code.dtype, on_stack(code, [0])
    with (
        code.shared(rows, rows * n * SORT_WORK, [out, x, n, lacking]) as (first, last),
        _scratch(code, n * (dtype.size - 1), lacking) as between,
        code.span("row", first, last) as row,
    ):
        key, places = _keys(code, code.let("source", x + row * n * dtype.size)), code.let("places", stack(DIGITS))
        for byte, target in enumerate([between, out + row * n * WORD][-dtype.size :]):

            def digit(i: Expr, shift: int = 8 * byte) -> Expr:
                return ((key(i) - dtype.limits[0]) >> shift).to(I64) & DIGITS - 1

            code.fill(places, DIGITS, lambda i: const(0))
            with code.count("i", n) as i:
                code.store(places, digit(i), read(places, digit(i)) + 1)
            total = code.let("total", 0)
            with code.count("i", DIGITS) as i:
                count = code.let("count", read(places, i))
                code.store(places, i, total)
                code.set(total, total + count)
            with code.count("i", n) as i:
                position = code.let("position", read(between, i) if byte else i)
                own = code.let("digit", digit(position))
                place = code.let("place", read(places, own).min(n - 1))
                code.store(target, place, position)
                code.store(places, own, place + 1)
    code.give(read(lacking))


def top_positions(code: Routine, out: Expr, x: Expr, rows: Expr, n: Expr, k: Expr) -> None:
    width, lacking, groups = _bit_length(code, n - 1), on_stack(code, [0]), code.let("groups", LEAST_GROUPS)
    packing = _whole_keys(key_type(code.dtype), width)
    with code.repeat((groups < 2 * k) | (2 * groups / k * groups < n)):  # about sqrt(n * k) makes the least work
        code.set(groups, 2 * groups)
    with (
        code.shared(rows, rows * (n + k * SORT_WORK), [out, x, n, k, width, groups, lacking]) as (first, last),
        _scratch(code, n + 1 + 2 * groups, lacking) as words,
        code.span("row", first, last) as row,
    ):
        source, found = code.let("source", x + row * n * code.dtype.size), code.let("found", n)
        key = _keys(code, source, descending=True)
        with code.when(2 * groups > n):
            code.fill(words, n, lambda i: packing.word(key(i), i))
        with code.otherwise():
            code.set(found, _shortlist(code, words, key, packing, n, k, groups))
        _settle(code, words, found, source, packing, True)
        code.fill(out + row * k * WORD, k, lambda j: read(words, j) & packing.mask)
    code.give(read(lacking))


def _shortlist(code: Routine, words: Expr, key: Item, packing: Packing, n: Expr, k: Expr, groups: Expr) -> Expr:
    """Packs a few elements among which are the k with the least keys, and gives their number.

    The row is dealt out into groups. At least k keys are within the bar, the k-th least of the groups' least keys, and
    only about k groups have any. Once k are found, later keys must be under the bar, so ties cost nothing.
    """
    keys, best = key_type(code.dtype), code.let("best", words + (n + 1) * WORD)
    chosen = code.let("chosen", best + groups * WORD)
    code.fill(best, groups, key)
    with code.span("start", groups, n, groups) as start:
        code.fill(best, groups.min(n - start), lambda j: load(keys, best, j).min(key(start + j)))
    code.fill(words, groups, lambda j: load(keys, best, j))
    _quicksort(code, keys, words, groups)
    bar, found, enough = code.let("bar", load(keys, words, k - 1)), code.let("found", 0), code.let("enough", k)
    code.set(start, 0)
    with code.repeat(start < n):
        count = code.let("count", 0)
        with code.count("group", groups) as group:
            code.store(chosen, count, group)
            code.set(count, count + (load(keys, best, group) <= bar).to(I64))
        with code.repeat((start < n) & (found < enough)):
            with code.count("j", count) as j:
                i = code.let("i", start + read(chosen, j))
                own = code.let("key", key(i.min(n - 1)))
                code.store(words, found, packing.word(own, i))
                code.set(found, found + ((own <= bar) & (i < n)).to(I64))
            code.set(start, start + groups)
        code.set(start, select(bar.eq(keys.limits[0]), n, start))
        code.set(bar, bar - 1)
        code.set(enough, n + 1)
    return found
