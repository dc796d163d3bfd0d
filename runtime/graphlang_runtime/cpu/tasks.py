"""Kernels that need more than a plain nest of loops are cut into numbered tasks, which threads share out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from graphlang_runtime import loops
from graphlang_runtime.cpu.memory import SCRATCH_BYTES
from graphlang_runtime.cpu.native import CACHE_LINE
from graphlang_runtime.expr import Expr, call, const, product, substitute
from graphlang_runtime.program import Code, Kernel


def corner(e: Expr, place: dict[Expr, Expr]) -> Expr:
    """The address that a load reads at some values of its counters."""
    return e.args[0] + substitute([e.args[1]], place)[0] * e.dtype.size


class Tasks(ABC):
    """A task is a block of the kernel's box. `sides` has the blocks' lengths along some loops; others have 1."""

    def __init__(self, kernel: Kernel, sides: Mapping[Expr, Expr]) -> None:
        self.kernel, self.sides = kernel, dict(sides)
        self.extents = {counter: extent.max(0) for counter, extent in zip(kernel.counters, kernel.extents)}
        self.scratch_used = 0

    def scratch(self, size: int) -> Expr:
        """The address of `size` bytes that are the running thread's own, aligned to a cache line."""
        start, self.scratch_used = self.scratch_used, self.scratch_used + (size + CACHE_LINE - 1 & -CACHE_LINE)
        assert self.scratch_used <= SCRATCH_BYTES
        return call("graphlang_scratch") + start

    @property
    def settings(self) -> list[Expr]:
        """What the code depends on, besides the kernel's store."""
        return [*self.extents.values(), *self.sides, *self.sides.values()]

    @property
    def counts(self) -> dict[Expr, Expr]:
        return {k: loops.ceiling(extent, self.sides.get(k, 1)) for k, extent in self.extents.items()}

    def number(self) -> Expr:
        return product(self.counts.values())

    def work(self) -> Expr:
        return loops.work(self.kernel)

    @abstractmethod
    def write(self, code: Code, first: Expr, last: Expr) -> None:
        """Does the tasks from `first` up to `last`."""

    @contextmanager
    def each(self, code: Code, first: Expr, last: Expr) -> Iterator[dict[Expr, tuple[Expr, Expr]]]:
        """Loops over tasks. Gives the range of each loop in `sides`, and sets the counters of the others."""
        counts = {counter: code.let("count", count.max(1)) for counter, count in reversed(self.counts.items())}
        rest, places = code.let("rest", first), {}
        for counter, count in counts.items():
            places[counter] = code.let("place", rest % count)
            code.set(rest, rest / count)
        with code.count("task", last - first):
            ranges = {}
            for counter, place in places.items():
                if side := self.sides.get(counter):
                    start = code.let("start", place * side)
                    ranges[counter] = start, code.let("stop", (start + side).min(self.extents[counter]))
                else:
                    code.set(counter, place)
            yield ranges
            carry = const(1)
            for counter, place in places.items():  # an odometer, since small tasks cannot afford a division
                code.set(place, place + carry)
                carry = code.let("carry", place.eq(counts[counter]).to(place.dtype))
                code.set(place, place * (1 - carry))
