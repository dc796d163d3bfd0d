"""A whole graph: its body, how its dims are solved from the inputs, and what is left to check at run time."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from graphlang.dims import TRUE, Atom, Cond, Dim, Evaluation, Facts, Notation, Substitution, Symbol, all_atoms, equal
from graphlang.dims.text import has_label
from graphlang.errors import CompileError, GraphError, InputError
from graphlang.ir.node import Node, Region, Requirement
from graphlang_grammar import Span
from graphlang_runtime.dtypes import F32, F64


class Entry(NamedTuple):
    """What happens on each call: measure the inputs, solve the dims in order, check the contract."""

    measured: list[list[Symbol]]
    solution: list[tuple[Symbol, Dim]]
    contract: list[Requirement]

    def solve(self, values: dict[Symbol, int]) -> None:
        """Adds the dims to `values`, which has what was measured and the integer scalars, and checks the contract."""
        for symbol, size in self.solution:
            values[symbol] = Evaluation(values)(size)
        for requirement in self.contract:
            if not Evaluation(values)(requirement.cond):
                raise requirement.error(values, InputError)


class OpenRequirement(NamedTuple):
    """A check on sizes that is made at each call. `clause` is the `where` clause that would state it, if one can."""

    condition: Cond
    message: str
    span: Span | None
    counterexample: dict[str, int] | None
    clause: str | None

    def __str__(self) -> str:
        return f"{self.span}: {self.condition}" if self.span else str(self.condition)


@dataclass(eq=False, repr=False)
class Graph:
    """`origin` is plain data that determines the graph, apart from loaded files; the compile cache is keyed on it."""

    name: str
    body: Region
    output_names: list[str]
    guard_span: Span | None
    origin: tuple[object, ...]
    rules: tuple[Any, ...] = ()  # the user's rewrite rules, still to be applied
    recipe: tuple[Any, ...] | None = field(default=None, init=False)  # a function and arguments that build it again

    def __reduce__(self) -> tuple[Any, ...]:
        """Sizes are interned and ordered within one process, so another process builds its own."""
        if self.recipe is None:
            raise GraphError("only a graph from parse, load or rewrite can be pickled")
        return self.recipe

    @property
    def inputs(self) -> list[Node]:
        return self.body.parameters

    @property
    def outputs(self) -> list[Node]:
        return self.body.yields

    @property
    def signature(self) -> str:
        from graphlang.ir.printer import signature

        return signature(self)

    def __str__(self) -> str:
        from graphlang.ir.printer import Printer

        return Printer(self).text()

    def __repr__(self) -> str:
        return f"<{self.signature}>"

    def _repr_svg_(self) -> str:
        from graphlang.view.dot import notebook_svg

        return notebook_svg(self)

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        """The dims of the inputs, and the integer scalar inputs."""
        found = [symbol for node in self.inputs for size in node.dims for symbol in size.symbols]
        found += [symbol for node in self.inputs for symbol, _ in node.binds]
        return {symbol.name: symbol for symbol in sorted(found, key=lambda symbol: symbol.order)}

    @cached_property
    def entry(self) -> Entry:
        return _plan_entry(self)

    @property
    def legend(self) -> list[str]:
        """What each name in the outputs' dims and in the requirements stands for, unless it is an input's."""
        sizes: list[Dim | Cond] = [size for node in self.outputs for size in node.dims]
        sizes += [requirement.condition for requirement in self.requirements]
        atoms = dict.fromkeys(atom for size in sizes for atom in all_atoms(size))
        owners = [
            owner
            for node in self.body.walk()
            for owner in (node, *node.results, *(p for r in node.regions for p in r.parameters))
        ]
        meanings: dict[Atom, str] = {
            symbol: f"comes from {node.span.text!r}" if axis is None else f"is the size of axis {axis} of '{node.name}'"
            for node in owners
            for symbol, axis in node.binds
            if symbol.anonymous and node.span
        }
        notation = Notation()
        meanings |= {atom: f"= {notation.definition(atom)}" for atom in atoms if has_label(atom)}
        return [f"{notation.name(atom)} {meanings[atom]}" for atom in atoms if atom in meanings]

    @property
    def warnings(self) -> list[tuple[str, Span | None]]:
        """Where promotion, and not the source, turned f32 into f64."""
        return [
            ("this widens f32 to f64, which is slower; convert the other operand with astype", node.span)
            for node in self.body.walk()
            if node.is_promotion and node.dtype is F64 and node.args[0].dtype is F32
        ]

    @cached_property
    def requirements(self) -> list[OpenRequirement]:
        found: list[OpenRequirement] = []
        self._gather_requirements(self.body, Facts(), found, conditional=False)
        return found

    def _gather_requirements(
        self, region: Region, facts: Facts, found: list[OpenRequirement], conditional: bool
    ) -> Facts:
        facts = facts.assume(region.assumes)
        for node in region.nodes:
            stated = [Requirement(**node.operands, span=node.span)] if node.op.name == "require" else []
            for cond, message, span, _ in (*node.requires, *stated):
                if not facts.proves(cond):
                    from graphlang.dims.solver import refute

                    if (answer := refute(cond, facts)) != "proved":
                        example = {s.name: value for s, value in answer.items()} if isinstance(answer, dict) else None
                        statable = not conditional and all(self.symbols.get(s.name) is s for s in cond.symbols)
                        clause = f"where {cond}" if statable else None
                        found.append(OpenRequirement(cond, message, span, example, clause))
                    facts = facts.assume(cond)
            for inner in node.regions:
                after = self._gather_requirements(inner, facts, found, conditional or not node.op.is_composite)
                facts = after if node.op.is_composite else facts
            facts = facts.assume(node.lesson)
        return facts


def _plan_entry(graph: Graph) -> Entry:
    measured = [[Symbol(f"{node.name}.shape[{axis}]") for axis in range(node.rank)] for node in graph.inputs]
    equations = [(node, *pair) for node, actual in zip(graph.inputs, measured) for pair in zip(node.dims, actual)]
    unknown = {symbol for _, size, _ in equations for symbol in size.symbols}
    unknown -= {symbol for node in graph.inputs for symbol, _ in node.binds}
    solution: list[tuple[Symbol, Dim]] = []
    contract: list[Requirement] = []
    while unknown:
        options = []
        for node, size, actual in equations:
            if len(wanted := size.symbols & unknown) == 1:
                (symbol,) = wanted
                factor, rest = size.split(symbol.dim)
                if symbol not in factor.symbols | rest.symbols:
                    difficulty = factor.weight + len(factor.atoms), size.weight
                    options.append((difficulty, symbol, Facts().div(actual.dim - rest, factor), node))
        if not options:
            node, size, _ = next(equation for equation in equations if equation[1].symbols & unknown)
            names = ", ".join(sorted(symbol.name for symbol in size.symbols & unknown))
            raise CompileError(f"cannot work out {names} from the shapes of the inputs", node.span)
        _, symbol, value, node = min(options, key=lambda option: option[0])
        unknown.remove(symbol)
        solution.append((symbol, value))
        contract.append(Requirement(Facts().decide(value >= 0), _misfit(node), node.span))
    solved = Substitution(dict(solution), Facts())
    for node, size, actual in equations:
        if solved(size) != actual.dim:
            contract.append(Requirement(equal(actual.dim, size), _misfit(node), node.span))
    guard = graph.body.assumes
    for part in guard.parts if guard.kind == "and" else [guard]:
        contract.append(Requirement(part, "the inputs break the where clause", graph.guard_span))
    return Entry(measured, solution, [requirement for requirement in contract if requirement.cond != TRUE])


def _misfit(node: Node) -> str:
    return f"input '{node.name}' does not have the shape {node.type}"
