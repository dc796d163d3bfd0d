"""How a kernel's loops map onto a GPU.

Threads work in teams of TEAM lanes, a number chosen at each launch: 1, a part of a warp, a warp, or a whole block.
A scheduled kernel has the three counters (task, lane, step). Teams share out the tasks, each of which is a row or a
piece of one, and neighbouring lanes take neighbouring elements. A reduction over exactly TEAM items is one that the
lanes make together. All of this is still plain kernel IR, so a CPU can run it too, one lane after another.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from graphlang_runtime.dtypes import F32, F64
from graphlang_runtime.expr import Expr, const, product, reduction, reductions, select, substitute, transform, var, when
from graphlang_runtime.loops import ceiling, is_near, reducing, strides
from graphlang_runtime.program import Kernel

TEAM = var("team")
WARP = 32
BLOCK = 256
STEPS = 8  # elements of a row for each lane in one task
SHORT_REDUCTION = 8  # up to here one lane does it alone
ENOUGH_POINTS = 1 << 15  # to fill a GPU with a thread each
SUM_RUN = 32  # an f32 sum is carried in f64 between runs of this many items, so that its error does not grow
ZERO, ONE = const(0), const(1)


class Scheduled(NamedTuple):
    """`team` is the size that suits the kernel."""

    kernel: Kernel
    team: Expr


def _product(extents: tuple[Expr, ...]) -> Expr:
    return product(extent.max(0) for extent in extents)


def _team_for(count: Expr, least: int) -> Expr:
    """The power of two that covers `count`, from `least` up to a block."""
    team = const(BLOCK)
    for bit in reversed(range(least.bit_length() - 1, BLOCK.bit_length() - 1)):
        team = select(count <= 1 << bit, 1 << bit, team)
    return team


def _coordinates(position: Expr, counters: tuple[Expr, ...], extents: tuple[Expr, ...]) -> dict[Expr, Expr]:
    found = {}
    for counter, extent in reversed(list(zip(counters, extents))):
        rest = ZERO if counter is counters[0] else position / extent.max(1)
        found[counter], position = position - rest * extent, rest
    return found


def _is_innermost(e: Expr) -> bool:
    return not any(e.attr[0] in inner.free for inner in reductions(e.args[1]))


def share_reductions(value: Expr, column: Expr | None = None) -> Expr:
    """Gives each innermost reduction to the whole team, unless it differs from one `column` to the next."""

    def share(old: Expr, e: Expr) -> Expr:
        if e.op != "reduce" or column in old.free or not _is_innermost(old):
            return e
        lane, step = var("lane"), var("step")
        steps = ceiling(e.args[0] - lane, TEAM)
        if e.dtype is F32 and e.args[3].op == "add":
            run = var("run")
            (item,) = substitute([e.args[1]], {e.attr[0]: lane + run * SUM_RUN * TEAM + step * TEAM})
            part = reducing(e, step, (steps - run * SUM_RUN).min(SUM_RUN), item).to(F64)
            own = reduction(run, ceiling(steps, SUM_RUN), part, const(0, F64), Expr.__add__)
            total = reduction(lane, TEAM, own, const(0, F64), Expr.__add__).to(F32)
        else:
            own = reducing(e, step, steps, *substitute([e.args[1]], {e.attr[0]: lane + step * TEAM}))
            total = reducing(e, lane, TEAM, own)
        return when(e.args[0] > 0, total, e.args[2])

    return transform([value], share)[0]


def _longest(totals: list[Expr], kernel: Kernel) -> Expr:
    """The most items in an innermost reduction, as far as the host can know."""
    inner = {*kernel.counters, *(e.attr[0] for e in totals)}
    counts = [e.args[0].args[0] if e.args[0].op == "min" else e.args[0] for e in totals if _is_innermost(e)]
    return reduce(
        Expr.max, [const(BLOCK) if count.reads_memory or count.free & inner else count for count in counts], ZERO
    )


def _runs_along_reductions(totals: list[Expr], column: Expr) -> bool:
    """Whether some load is contiguous along a reduction and not along the columns."""
    for e in totals:
        along, across = (strides([e.args[1]], counter) for counter in (e.attr[0], column))
        if any(
            x.op == "load" and x in across and is_near(along[x.args[1]]) and not is_near(across[x.args[1]])
            for x in along
        ):
            return True
    return False


def schedule(kernel: Kernel, one_team: bool = False) -> Scheduled:
    """With `one_team`, a single block runs the whole kernel."""
    task, lane, step = var("task"), var("lane"), var("step")
    counters, extents = kernel.counters or (var("only"),), kernel.extents or (ONE,)
    column, columns = counters[-1], extents[-1].max(0)
    totals, points = reductions(kernel.store.value), _product(extents)
    longest = _longest(totals, kernel)
    by_row = [e for e in totals if column not in e.free and e.free <= kernel.store.variables]
    value = kernel.store.value
    if one_team and not by_row:  # the points are dealt out to the lanes
        position = lane + step * TEAM
        places, inside, team = _coordinates(position, counters, extents), position < points, const(BLOCK)
        tasks, steps = points.min(1), ceiling(points, TEAM)
    elif totals and not by_row:  # a team for each point
        worth_sharing = longest > SHORT_REDUCTION
        if not _runs_along_reductions(totals, column):
            worth_sharing &= points < ENOUGH_POINTS
        places, inside = _coordinates(task, counters, extents), lane.eq(0)
        team, tasks, steps = select(worth_sharing, _team_for(longest / STEPS, WARP), 1), points, ONE
        value = share_reductions(value)
    else:  # a team for each row, or for each piece of a row that has no reduction to repeat
        steps = ceiling(columns, TEAM) if by_row else ceiling(columns, TEAM).min(STEPS)
        pieces = columns.min(1) if by_row else ceiling(columns, TEAM * STEPS)
        row = task if by_row else task / pieces.max(1)
        position = (ZERO if by_row else (task - row * pieces) * (TEAM * STEPS)) + lane + step * TEAM
        places, inside = _coordinates(row, counters[:-1], extents[:-1]) | {column: position}, position < columns
        widest, tasks = columns.max(longest), _product(extents[:-1]) * pieces
        team = _team_for(widest / (STEPS // 2), WARP)
        team = select(widest <= SHORT_REDUCTION, 1, team) if by_row else team.min(_team_for(columns, 1))
        value = share_reductions(value, column)
    index, value, guard = substitute([kernel.store.index, value, kernel.store.guard], places)
    store = replace(kernel.store, index=index, value=value, guard=when(inside, guard, inside), length=None)
    store = replace(store, guard=inside) if guard.value else store
    return Scheduled(Kernel((task, lane, step), (tasks, TEAM, steps), store, kernel.origins), team)
