"""Joins loops i and j wherever they appear only as `i * J + j`, so that the inner loop is long."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphlang.dims import Dim, Symbol
from graphlang_runtime.expr import Expr, const, substitute, walk

if TYPE_CHECKING:
    from graphlang.fuse.sites import Nest, Site

Loop = tuple[Symbol, Dim]  # a counter and its extent


def merge(site: Site, loops: list[Loop], roots: list[Expr], apart: Expr | None = None) -> tuple[list[Loop], list[Expr]]:
    """The loops that are left, and `roots` in their terms. The counter `apart` is joined with no other."""
    counters, merged = site.nest.symbols, loops[-1:]
    for outer, extent in reversed(loops[:-1]):
        inner, length = merged[-1]
        scaled = substitute(roots, _scaled_borders(site, roots, (outer, extent), merged[-1]))
        sizes, bare = _sizes_in(site.nest, scaled)
        if {counters[outer], counters[inner]} & {*bare, apart} or not all(
            _joint(s, outer, inner, length) for s in sizes
        ):
            merged.append((outer, extent))
        else:
            merged[-1], roots = (inner, length * extent), scaled
    dropped = {counters[symbol]: const(0) for symbol in dict(loops).keys() - dict(merged).keys()}
    return merged[::-1], substitute(roots, dropped)


def _scaled_borders(site: Site, roots: list[Expr], outer: Loop, inner: Loop) -> dict[Expr, Expr]:
    """Each test `i < n`, as between the parts of a concat, in the form `i * J + j < n * J`."""
    (i, extent), (j, length), sizes, scaled = outer, inner, site.nest.polynomials, {}
    for e in walk(roots):
        if e.op in ("lt", "le") and site.nest.symbols[i] in e.free and all(arg in sizes for arg in e.args):
            step, rest = (sizes[e.args[1]] - sizes[e.args[0]] - (e.op == "lt")).split(i.dim)  # holds if not negative
            border = rest + 1 if step == -1 else -rest
            if step in (1, -1) and not border.symbols & site.nest.symbols.keys() and border.fits_i64:
                position, limit = (
                    site.expr(i.dim * length + j.dim),
                    site.expr(site.facts.clamp(border, 0, extent) * length),
                )
                scaled[e] = position < limit if step == -1 else limit <= position
    return scaled


def _sizes_in(nest: Nest, roots: list[Expr]) -> tuple[list[Dim], set[Expr]]:
    """The size expressions that `roots` use, and the variables that they use in any other way."""

    def children(e: Expr) -> Sequence[Expr]:
        size = nest.polynomials.get(e)
        if size is None or e in nest.data:
            return e.args
        return [value for s in size.symbols if (value := nest.symbols.get(s)) in nest.data]

    found = list(walk(roots, children))
    return [nest.polynomials[e] for e in found if e in nest.polynomials], {e for e in found if e.op == "var"}


def _joint(size: Dim, outer: Symbol, inner: Symbol, length: Dim) -> bool:
    both = {outer, inner}
    if not size.symbols & both:
        return True
    step, _ = size.split(inner.dim)
    return not (step.symbols | (size - step * (outer.dim * length + inner.dim)).symbols) & both
