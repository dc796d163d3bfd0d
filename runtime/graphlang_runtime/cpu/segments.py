"""Loops in which a comparison on the counter flips, as at the edge of a band. Such a loop is cut there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from graphlang_runtime.cpu.lanes import LaneEmitter
from graphlang_runtime.cpu.schedule import Lanes
from graphlang_runtime.dtypes import BOOL, I64, U64
from graphlang_runtime.expr import Expr, const, reductions, select, var, walk, when
from graphlang_runtime.llvm.emitter import word
from graphlang_runtime.llvm.operations import BIT, Value
from graphlang_runtime.loops import strides

MAX_BORDERS = 8
UNCUT_VECTORS = 4  # a loop this short is sooner masked than cut


class Border(NamedTuple):
    """For how many more points a comparison keeps its value, and its moving side does not wrap. Both are u64."""

    kept: Expr
    unwrapped: Expr


class Head(NamedTuple):
    """If it is `wanted`, a piece ends after so many points, unless that is none."""

    wanted: Expr
    points: Expr


def borders(roots: list[Expr], counter: Expr) -> dict[Expr, Border]:
    """The comparisons that decide a `when` or a guard, and in which one side moves by one from point to point."""
    steps = strides(roots, counter)
    conds = [e.args[0] for e in steps if e.op == "when"] + [root for root in roots if root.dtype is BOOL]
    inner, found = {e.attr[0] for e in reductions(*roots) if e in steps}, {}
    for e in walk(conds, lambda e: e.args if e.op in ("and", "or", "xor") else ()):
        moves = [steps.get(arg, 0) for arg in e.args]
        if e.op in ("lt", "le") and not e.reads_memory and not e.free & inner and set(moves) in ({0, 1}, {0, -1}):
            side = int(moves[0] == 0)
            moving, fixed = e.args[side], e.args[1 - side]
            if moves[side] == -1:  # inverting the bits reverses the order
                moving, fixed, side = ~moving, ~fixed, 1 - side
            past = (e.op == "le") == (side == 0)
            found[e] = Border((fixed - moving - (not past)).to(U64), (I64.limits[1] - moving).to(U64))
    return found if len(found) <= MAX_BORDERS else {}


class SegmentEmitter(LaneEmitter):
    def rungs(
        self, roots: list[Expr], counter: Expr, start: Value, stop: Value, lanes: Lanes, head: Head | None = None
    ) -> Iterator[bool]:
        """Stops inside each of the loops that together cover the range, and says whether it is a masked one."""
        cell, flips = self.cell(start), borders(roots, counter)
        if flips:
            with self.uncut(flips, counter, cell, stop, lanes.narrow):
                yield True
        with self.segments(flips, counter, cell, stop, head) as end:
            for width, masked in zip(lanes, (False, True)):
                with self.rung(counter, cell, end, width, masked):
                    yield masked

    @contextmanager
    def uncut(self, flips: dict[Expr, Border], counter: Expr, cell: Value, stop: Value, width: int) -> Iterator[None]:
        """The whole loop if it is short. Each comparison is then worked out at once, as a bit for each point."""
        builder, most = self.builder, min(UNCUT_VECTORS * width, U64.bits)
        start = builder.load(cell)
        with builder.if_then(builder.icmp_signed("<=", builder.sub(stop, start), word(most))):
            with self.scope({counter: start}):
                is_plain = self.value(reduce(Expr.min, [border.unwrapped for border in flips.values()]) >= most)
                same = {cond: (const(2, U64) << border.kept.min(U64.bits - 1)) - 1 for cond, border in flips.items()}
                patterns = {cond: self.value(select(cond, bits, ~bits)) for cond, bits in same.items()}
            with self.rung(counter, cell, builder.select(is_plain, stop, start), width, masked=True):
                done, masks = builder.sub(builder.load(cell), start), {}
                for cond, bits in patterns.items():
                    own = builder.trunc(builder.lshr(bits, done), ir.IntType(width))
                    masks[cond] = builder.bitcast(own, ir.VectorType(BIT, width))
                with self.scope(masks):
                    yield

    @contextmanager
    def segments(
        self, flips: dict[Expr, Border], counter: Expr, cell: Value, stop: Value, head: Head | None
    ) -> Iterator[Value]:
        """Cuts a loop so that each comparison is one scalar in each piece, and after a `head`. Gives its end."""
        builder = self.builder
        steps = [e for border in flips.values() for e in border]
        steps += [select(head.wanted, head.points - 1, -1).to(U64)] if head else []
        if not steps:
            yield stop
            return
        last = var("stop")
        cut = counter + 1 + reduce(Expr.min, steps, (last - counter - 1).to(U64)).to(I64)
        cut = when(head.wanted, cut, last) if head and not flips else cut
        with self.repeat(lambda: builder.icmp_signed("<", builder.load(cell), stop)):
            first = builder.load(cell)
            with self.scope({counter: first, last: stop}):
                known, end = {cond: self.value(cond) for cond in flips}, self.value(cut)
            with self.scope(known):
                yield end
            builder.store(end, cell)
