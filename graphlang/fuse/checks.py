"""Writes the host code that fails a run: on a requirement, an overflow, an assertion or an index."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphlang.dims import Cond, Dim, Symbol, all_atoms, product
from graphlang.errors import Failure, GraphError, RunError, verbatim
from graphlang.fuse import maps
from graphlang.fuse.buffers import Buffers
from graphlang.fuse.sites import Nest, Site
from graphlang.fuse.tensors import Scope
from graphlang.ir.node import OVERFLOW, Node, Region, Requirement
from graphlang.ops import checks
from graphlang.ops.movement import unflatten
from graphlang.ops.sizes import as_i64
from graphlang_runtime import program as p
from graphlang_runtime.expr import Expr, const, var


class Checks(Buffers):
    @contextmanager
    def inside(self, region: Region, is_loop: bool = False) -> Iterator[Scope]:
        outer = self.scope
        self.scope = outer.child(region, is_loop)
        yield self.scope
        self.scope = outer

    def fail_if(self, cond: Expr, failure: Failure, values: Sequence[Expr] = ()) -> None:
        if cond.value != 0:
            self.scope.block.append(p.If(cond, p.Block([p.Fail(self.failure(failure), tuple(values))]), p.Block()))

    def require(self, requirement: Requirement, kind: type[GraphError] = RunError) -> None:
        failure, shown = requirement.failure(kind)
        self.fail_if(self.size(~requirement.cond), failure, [self.size(symbol.dim) for symbol in shown])

    def check_sizes(self, sizes: Sequence[Dim | Cond], span: Any) -> None:
        """Fails on overflow, and computes each long expression once."""
        scope = self.scope
        for size in sizes:
            if size not in scope.checked:
                scope.checked[size] = None
                for atom in all_atoms(size, lambda atom: atom not in scope.variables):
                    if atom.abbreviated and atom not in scope.variables:
                        scope.overflows[atom] = self.let("overflow", Nest(scope).root.overflows(atom.dim))
                        scope.variables[atom] = self.let("size", self.size(atom.dim))
                self.fail_if(Nest(scope).root.overflows(size), Failure(OVERFLOW, span))

    def check(self, node: Node, operands: dict[str, Any]) -> None:
        if node.op is checks.require:
            return self.require(Requirement(**operands, span=node.span))
        fails = self.fused(self.scope, lambda site: maps.check_fails(site, node, operands))
        failed = self.let_fused("failed", fails, node)
        if node.op is checks.assert_:
            return self.fail_if(failed, Failure(verbatim(operands["message"]), node.span))
        x, low, high = operands["x"], operands["low"], operands["high"]
        with self.inside(Region()) as scope:  # the slow search for the culprit runs only on failure
            position = var("position")
            scope.variables[at := Symbol("position")] = position

            def culprit(site: Site) -> tuple[Expr, Expr]:
                index = unflatten(site.facts, at.dim, x.dims)
                return maps.outside(site, x, index, low, high), as_i64(site.read(x, index))

            wrong, value = self.fused(scope, culprit)
            found = p.Block(
                [p.Fail(self.failure(checks.range_failure(node)), (value, self.size(low), self.size(high)))]
            )
            search = p.Block([p.If(wrong, found, p.Block()), p.Assign(position, position + 1)])
            scope.block += [p.Assign(position, const(0)), p.While(position < self.size(product(x.dims)), search)]
        self.scope.block.append(p.If(failed, scope.block, p.Block()))
