"""Rules written as text: reading them, and applying one where its pattern matches."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from importlib import resources

from graphlang.dims import Cond, Dim, equal
from graphlang.errors import CompileError
from graphlang.frontend.module import Module, parse_items
from graphlang.ir.builder import Builder, identity_of
from graphlang.ir.graph import Graph
from graphlang.ir.node import NO_VALUE, Node, Region, leaves
from graphlang.ir.prune import checks_in, prune
from graphlang.ir.types import TensorType, promote
from graphlang.ops.movement import broadcast_to
from graphlang.ops.sizes import condition, int_
from graphlang.ops.table import Value
from graphlang.ops.values import Number, adopt, astype, describe, tensor, type_of
from graphlang.rewriting.driver import Match, Rule
from graphlang.rewriting.matcher import Bindings, Matcher
from graphlang.rewriting.pattern import Pattern, Scope
from graphlang.rewriting.simplify import folded
from graphlang_grammar import Source, Syntax
from graphlang_runtime import cache


class Progress(IntEnum):
    """The step at which a rule was stopped."""

    OP, OPERANDS, TYPES, GUARD, REPLACEMENT = range(5)


class Declined(Exception):
    """Why a rule does not fire at a node."""

    def __init__(self, progress: Progress, reason: str) -> None:
        self.progress, self.reason = progress, reason


class _Guard(Scope):
    """Works out comparisons of constants, which may be floats."""

    def value(self, syntax: Syntax) -> Value:
        value = super().value(syntax)
        if isinstance(value, Node) and value.dtype.kind == "b" and value.type.size == 1:
            return value if (known := folded(value)) is None else bool(known)
        return value


def prove(b: Builder, pattern: Pattern, guard: Iterable[Syntax], bound: Bindings) -> None:
    for part in guard:
        try:
            with b.region():
                cond = condition(b, _Guard(b, pattern.functions, bound).value(part))
        except CompileError as error:
            raise Declined(
                Progress.GUARD, f"its guard `{part.span.text}` cannot be worked out: {error.message}"
            ) from None
        if not isinstance(cond, Cond):
            raise Declined(Progress.GUARD, f"its guard `{part.span.text}` was not proved: it depends on data")
        if not b.facts.proves_by_cases(cond):
            detail = "it is false" if b.facts.proves(~cond) else f"nothing shows that {cond}"
            raise Declined(Progress.GUARD, f"its guard `{part.span.text}` was not proved: {detail}")


def build_replacement(b: Builder, pattern: Pattern, bound: Bindings, type_: TensorType) -> Node:
    """The right side, which must have `type_`. A literal takes that type."""
    try:
        value = Scope(b, pattern.functions, bound).value(pattern.right)
        own = type_of(b, value)
        if own.weak and promote([own, replace(type_, weak=False)]) is type_.dtype:
            is_literal = isinstance(value, Number | Dim | Cond)
            value = astype(b, adopt(b, value, type_.dtype), type_.dtype)
            value = broadcast_to(b, value, type_.dims) if is_literal else value
        result = tensor(b, value)
    except CompileError as error:
        raise Declined(Progress.REPLACEMENT, f"its replacement is not valid there: {error.message}") from None
    alike = result.dtype is type_.dtype and result.rank == len(type_.dims)
    if not alike or not all(b.facts.proves(equal(*pair)) for pair in zip(result.dims, type_.dims)):
        raise Declined(
            Progress.REPLACEMENT, f"its replacement is {result.type}, which is not known to be the pattern's {type_}"
        )
    return result


def as_rule(pattern: Pattern, declined: Callable[[Pattern, Declined, Node], None] | None = None) -> Rule:
    """A user's rule has `declined` to report to. What its replacement needs of sizes is checked like any op's."""

    def apply(b: Builder, node: Node) -> Match | None:
        if node.binds or node.type is NO_VALUE:
            return None
        matcher = Matcher(b, pattern, both_ends=declined is not None)
        nearest = Declined(Progress.OPERANDS, "no match: its outermost op is here, but with other operands")
        # A guard is usually the quicker way to a no, but a user is told of a failed guard only where it matched.
        for bound in matcher.matches(node) if declined else matcher.propose(pattern.left, node, {}):
            try:
                prove(b, pattern, pattern.guard, bound)
                if declined or matcher.confirm(node, bound):
                    return fire(b, node, bound)
            except Declined as why:
                if declined and why.progress > nearest.progress:
                    values = ", ".join(f"{name} = {describe(value)}" for name, value in bound.items())
                    nearest = Declined(why.progress, f"{why.reason} (with {values})" if values else why.reason)
        if declined:
            if nearest.progress is Progress.OPERANDS and (misfit := matcher.misfit(node)):
                name, value = misfit
                type_ = (pattern.variables[name] or pattern.left).span.text
                nearest = Declined(
                    Progress.TYPES, f"no match: '{name}' would be {describe(value)}, which is not {type_}"
                )
            declined(pattern, nearest, node)
        return None

    def fire(b: Builder, node: Node, bound: Bindings) -> Match:
        with b.region() as region, b.trusting(declined is None):
            result = build_replacement(b, pattern, bound, node.type)
        added = prune(Region(nodes=region.nodes, yields=[result])).nodes
        if declined is None and any(new.op is int_ for new in added):
            raise Declined(
                Progress.REPLACEMENT, "a built-in rule must not cost more, and this would read a size from data"
            )
        if identity_of(result) == identity_of(node):
            raise Declined(Progress.REPLACEMENT, "its replacement is what is there already")
        b.current.nodes += [*checks_in(node), *added]
        return Match(result, bound, _covered(node, bound))

    return Rule(pattern.name, pattern.roots, apply, pattern.span.text, is_users=declined is not None)


def _covered(root: Node, bound: Bindings, limit: int = 32) -> list[Node]:
    """The nodes between the root and the variables."""
    ends = {leaf for leaf in leaves(bound) if isinstance(leaf, Node)}
    found = [root]
    for node in found:
        found += [arg for arg in node.args if arg not in ends and arg not in found and arg.args and len(found) < limit]
    return found[:0:-1]


def read_rules(modules: Iterable[Module]) -> tuple[Pattern, ...]:
    patterns: dict[str, Pattern] = {}
    for module in modules:
        for syntax in module.rules:
            try:
                pattern = Pattern(syntax, module.functions)
                pattern.check()
            except RecursionError:
                raise CompileError("this is nested too deeply", syntax.span) from None
            if patterns.setdefault(pattern.name, pattern).span != pattern.span:
                raise CompileError(f"there is already a rule named '{pattern.name}'", syntax.span)
    return tuple(patterns.values())


def with_rules(graph: Graph, sources: Sequence[Source]) -> Graph:
    """The graph with the rules of some files before its own."""
    modules = list(map(Module, sources))
    if empty := [module.source.name for module in modules if not module.rules]:
        raise CompileError(f"{empty[0]} has no rule")
    added = read_rules(modules)
    own = tuple(pattern for pattern in graph.rules if pattern.span not in [other.span for other in added])
    return replace(graph, rules=added + own, origin=(*graph.origin, *sources))


def built_in_sources() -> list[Source]:
    files = resources.files(__package__).joinpath("rules").iterdir()
    return sorted(Source(file.name, file.read_text(encoding="utf-8")) for file in files if file.name.endswith(".rules"))


@functools.cache
def built_in() -> list[Rule]:
    """Their syntax trees are cached, as parsing them takes longer than compiling a small graph."""
    sources = built_in_sources()
    key = cache.key(cache.fingerprint("graphlang_grammar"), sources)
    modules = map(Module, sources, cache.remember(key, lambda: list(map(parse_items, sources))))
    return [as_rule(Pattern(syntax, module.functions)) for module in modules for syntax in module.rules]
