"""How a value in one block relates to the same value in a run on all the data."""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from graphlang.dims import ONE, ZERO, Cond, Dim, Facts, Substitution, Symbol, every
from graphlang.errors import CompileError
from graphlang.ir.node import Node
from graphlang.ops.elementwise import Elementwise

POSITION = "this depends on its size, or on a position along it"
ACROSS = "this reads across its rows"
UNFINISHED = "this needs the result of a reduction over it, which is known only after the last block"


class Refusal(CompileError):
    """Why a dim cannot be split. As a value's kind it is not yet final: a user may see through the value."""


class Shared(Enum):
    SAME = "the same in every block"
    FINAL = "computed after the last block, from the combined partial results and the number of rows"


class Rows(NamedTuple):
    """A block has its own rows. Along `axis`, row b is at `(o * B + b) * inner + k` for o < `outer` and k < inner.

    In a loop over the rows, `base` is the carried value from which this one differs only in the trip's own row.
    """

    axis: int
    outer: Dim = ONE
    base: Node | None = None


class Partial(NamedTuple):
    """The blocks' values, combined by this op, give the whole."""

    combine: Elementwise


Kind = Shared | Rows | Partial | Refusal


@dataclass(frozen=True)
class Context:
    """A place in the graph. `split` is the dim B, and `row` is b, which may be any row of any block."""

    split: Symbol
    row: Symbol
    facts: Facts
    kinds: dict[Node, Kind] = field(default_factory=dict)
    positions: dict[Symbol, Dim] = field(default_factory=dict)  # the symbols that are functions of `row`
    in_row: bool = False  # in a loop over the rows, where SAME means the same for this trip, whatever its block

    def size(self, value: Dim) -> Dim:
        simplified: Dim = Substitution(self.positions, self.facts)(value)
        return simplified

    def assume(self, cond: Cond) -> "Context":
        return replace(self, facts=self.facts.assume(Substitution(self.positions, self.facts)(cond)))

    def varies(self, *values: Dim | Cond) -> bool:
        """Whether any depends on how the data is cut into blocks."""
        simplify = Substitution(self.positions, self.facts)
        suspects = (value for value in values if value.symbols & {self.split, self.row, *self.positions})
        return any(simplify(value).symbols & {self.split, self.row} for value in suspects)

    def inner(self, extent: Dim, outer: Dim) -> Dim | None:
        """`extent / (outer * B)`, if that is exact and steady."""
        inner, rest = self.size(extent).split(outer * self.split.dim)
        return None if rest != 0 or self.varies(inner) else inner

    def split_axis(self, node: Node) -> int | None:
        """The one axis whose size is a multiple of B, if any."""
        axes = [axis for axis, extent in enumerate(node.dims) if self.varies(extent)]
        if len(axes) > 1 or (axes and self.inner(node.dims[axes[0]], ONE) is None):
            raise Refusal(f"this is {node.type}, which does not have one equal part for each row", node.span)
        return axes[0] if axes else None

    def count(self, extent: Dim) -> tuple["Context", Dim]:
        """Any position below `extent`."""
        if extent == 1:
            return self, ZERO
        counter, factors = Symbol("k").dim, extent.atoms if len(extent.terms) == 1 else ()
        nonzero = [atom.dim >= 1 for atom in factors if atom.interval[0] >= 0]
        return self.assume(every([*nonzero, counter < extent, extent >= 1])), counter

    def place(self, extent: Dim, outer: Dim) -> tuple["Context", Dim]:
        """Any position that belongs to `row`, along an axis that is laid out as in Rows."""
        if (inner := self.inner(extent, outer)) is None:
            raise Refusal(ACROSS)
        context, o = self.count(outer)
        context, k = context.count(inner)
        return context, (o * self.split.dim + self.row.dim) * inner + k

    def is_own(self, position: Dim, length: Dim, extent: Dim, outer: Dim) -> bool:
        """Whether `length` entries from `position` lie in `row`, at a place that is the same in any block."""
        if (inner := self.inner(extent, outer)) is None:
            return False
        o, k = (self.size(position) - self.row.dim * inner).split(inner * self.split.dim)
        return not self.varies(o, k, length) and self.facts.proves(every([k >= 0, k + length <= inner]))
