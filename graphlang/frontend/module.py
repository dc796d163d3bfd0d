"""A file's graphs: calls between them, the library written in the language, and the entry's header."""

import re
from collections import ChainMap
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from graphlang.dims import FALSE, I64_MAX, MAX_DIM, TRUE, Symbol
from graphlang.errors import CompileError, suggest
from graphlang.frontend.annotations import mentioned_names, written_dims
from graphlang.frontend.expressions import CONSTANTS, Function
from graphlang.frontend.statements import Body
from graphlang.ir.builder import BODY_STEPS, Builder
from graphlang.ir.graph import Graph
from graphlang.ir.node import Node, note_call
from graphlang.ir.prune import prune
from graphlang.ir.types import MAX_RANK
from graphlang.ops import OPS
from graphlang.ops.table import REQUIRED, Definition, Value, bind_arguments
from graphlang.ops.values import tensor
from graphlang_grammar import ParseError, Source, Span, Syntax
from graphlang_grammar.parser import parse


def parse_items(source: Source) -> tuple[Syntax, ...]:
    try:
        return parse(source).items
    except ParseError as error:
        raise CompileError(error.message, error.span) from None


def require_distinct(parameters: tuple[Syntax, ...]) -> None:
    taken = set(CONSTANTS)
    for parameter in parameters:
        if (name := parameter.items[0]) in taken:
            raise CompileError(f"the name '{name}' is taken", parameter.span)
        taken.add(name)


class Helper:
    """A graph as something to call. Its body is built anew, in the caller's graph, at each call."""

    def __init__(self, syntax: Syntax, functions: Mapping[str, Function], pinned: bool = False) -> None:
        self.name, parameters, self.returns, self.guard, self.block = syntax.items
        self.written: tuple[Syntax, ...] = parameters.items
        self.functions, self.pinned = functions, pinned
        self.span = Span(syntax.span.source, syntax.span.start, self.block.span.start)
        require_distinct(self.written)

    def parameters(self, b: Builder) -> dict[str, Value]:
        """Each name with its default."""
        scope = Body(b, self.functions, {}, self.pinned)
        return {
            name: scope.value(default) if default else REQUIRED for name, _, default in (p.items for p in self.written)
        }

    def __call__(self, b: Builder, /, *args: Value, **keywords: Value) -> Value:
        call = b.span
        if not self.pinned and self in b.callers:
            if self.name in OPS:  # inside a graph that has an op's name, the name is the op's
                return OPS[self.name](b, *args, **keywords)
            raise b.error(f"{self.name} calls itself, and graphs cannot be recursive")
        if not self.pinned:
            b.spend(BODY_STEPS)
        parameters = self.parameters(b)
        b.span = call
        operands = bind_arguments(b, self.name, parameters, args, keywords)
        scope = Body(b, self.functions, dict(operands), pinned=True)
        typed = [parameter.items[:2] for parameter in self.written if parameter.items[1]]
        matched = scope.match([(f"'{name}' of {self.name}", scope.names[name], written) for name, written in typed])
        scope.names.update(zip((name for name, _ in typed), matched))
        if self.guard:
            cond = scope.guard(self.guard)
            problem = f"this call breaks the where clause of {self.name}"
            if b.is_impossible(cond):
                raise b.error(problem)
            OPS["require"](b, cond, problem)
        scope.pinned = self.pinned
        b.callers.append(self)
        result = scope.run(self.block, self.returns)
        b.callers.pop()
        b.span = call
        note_call(self.name, operands, result)
        return result


class LibraryOp(Definition):
    """A composite op from library.graph, parsed when it is first called."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(lambda b: None, name)
        self.text, self.is_composite = text, True

    def load(self) -> Helper:
        if not isinstance(self.build, Helper):
            helper = Helper(parse_items(Source("library.graph", self.text))[0], OPS, pinned=True)
            self.declare(helper.parameters(Builder()))
            self.build = helper
        return self.build

    def __call__(self, b: Builder, /, *args: Value, **keywords: Value) -> Value:
        self.load()
        within, b.within = b.within, b.within or f"in {self.name}: "
        try:
            return super().__call__(b, *args, **keywords)
        finally:
            b.within = within


_library = resources.files("graphlang.ops").joinpath("library.graph").read_text(encoding="utf-8")
for _match in re.finditer(r"^graph (\w+)\(.*?^}", _library, re.MULTILINE | re.DOTALL):
    LibraryOp(_match[1], _match[0])


class Module:
    """A file's graphs and rules. `functions` is all that can be called there."""

    def __init__(self, source: Source, items: tuple[Syntax, ...] | None = None) -> None:
        self.source = source
        self.helpers: dict[str, Function] = {}
        self.functions: Mapping[str, Function] = ChainMap(self.helpers, dict[str, Function](OPS))
        items = parse_items(source) if items is None else items
        self.rules = [syntax for syntax in items if syntax.kind == "rule"]
        for helper in (Helper(syntax, self.functions) for syntax in items if syntax.kind == "graph"):
            if self.helpers.setdefault(helper.name, helper) is not helper:
                raise CompileError(f"there is already a graph named '{helper.name}'", helper.span)


def build_graph(module: Module, folder: Path, entry: str | None, origin: tuple[object, ...]) -> Graph:
    source, helpers = module.source, module.helpers
    if entry is None and len(helpers) != 1 and "main" not in helpers:
        problem = "name one of its graphs main, or choose the entry" if helpers else "it has no graph"
        raise CompileError(f"cannot run {source.name}: {problem}")
    entry = entry or ("main" if "main" in helpers else next(iter(helpers)))
    chosen = helpers.get(entry)
    if not isinstance(chosen, Helper):
        raise CompileError(f"{source.name} has no graph '{entry}'{suggest(entry, helpers)}")
    b = Builder(folder, len(source.text))
    try:
        graph = _build_entry(b, chosen, origin)
    except RecursionError:
        raise b.error("this is nested too deeply") from None
    _ = graph.entry  # a header whose dims cannot be solved is an error now, and not at the first call
    return graph


def _inputs(scope: Body, entry: Helper) -> list[Node]:
    b, scalars = scope.b, {}
    for parameter in entry.written:
        name, written, default = parameter.items
        if default is not None:
            raise scope.at(default).error(f"input '{name}' cannot have a default; only a helper's parameters can")
        if written is None:
            raise scope.at(parameter).error(f"input '{name}' needs a type, such as f32[N]")
        if (dtype := scope.dtype(written)).is_integer and not written_dims(written):
            scalars[name] = Symbol(name, dtype.limits[0], min(dtype.limits[1], I64_MAX))
            scope.names[name] = scalars[name].dim
    inputs = []
    for parameter in entry.written:
        name, written, _ = parameter.items
        for dim_name in (found for syntax in written_dims(written) for found in mentioned_names(syntax)):
            if dim_name not in scope.names:
                if dim_name in CONSTANTS or any(dim_name == other.items[0] for other in entry.written):
                    raise scope.at(written).error(f"the name '{dim_name}' is taken, and cannot be a dim")
                scope.names[dim_name] = Symbol(dim_name).dim
        type_ = scope.type(written)
        if len(type_.dims) > MAX_RANK or any(size.interval[1] < 0 or size.interval[0] > MAX_DIM for size in type_.dims):
            raise scope.at(written).error(f"a tensor has at most {MAX_RANK} axes, each of a size from 0 to 2**56")
        scope.at(parameter)
        inputs.append(b.parameter(type_, name, [(scalars[name], None)] if name in scalars else []))
    if b.current.nodes:
        raise CompileError("the dims of an input must be integer arithmetic on names", b.current.nodes[0].span)
    return inputs


def _build_entry(b: Builder, entry: Helper, origin: tuple[object, ...]) -> Graph:
    scope = Body(b, entry.functions, {})
    inputs = _inputs(scope, entry)
    guard = scope.guard(entry.guard) if entry.guard else TRUE
    if b.facts.decide(guard) == FALSE:
        raise scope.at(entry.guard).error("this where clause can never hold")
    scope.names.update({str(node.name): node for node in inputs})
    b.callers.append(entry)
    b.given = b.facts.assume(guard)
    with b.region(inputs, guard, conditional=False) as body:
        result = scope.run(entry.block, entry.returns)
        values = list(result) if isinstance(result, tuple) else [result]
        if not values:
            raise b.error("a graph must return at least one value")
        with b.operation():
            body.yields = [tensor(b, value, "an output") for value in values]
    names = _output_names(entry.block.items[-1].items[0], len(values))
    return Graph(entry.name, prune(body), names, entry.guard and entry.guard.span, origin)


def _output_names(returned: Syntax, count: int) -> list[str]:
    """An output that is returned as a name keeps it, unless that could clash with another's."""
    names = [f"output{k}" for k in range(count)] if count > 1 else ["output"]
    written = returned.items if returned.kind == "tuple" else [returned] * (count == 1)
    own = [syntax.items[0] if syntax.kind == "name" else "" for syntax in written]
    for k, name in enumerate(own):
        if name and own.count(name) == 1 and not re.fullmatch(r"output\d*", name):
            names[k] = name
    return names
