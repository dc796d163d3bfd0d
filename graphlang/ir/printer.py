"""Graphs as source text, one typed op a line. The text parses to a graph that prints the same."""

from __future__ import annotations

import json
import keyword
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from graphlang.dims import TRUE, Atom, Cond, Dim, Notation, Symbol, all_atoms
from graphlang.ir.names import UNUSABLE, distinct, identifier
from graphlang.ir.node import FOR, IF, NO_VALUE, WHILE, Node, Region

if TYPE_CHECKING:
    from graphlang.ir.graph import Graph

RESERVED = UNUSABLE.union(keyword.kwlist)


def signature(graph: Graph) -> str:
    """With the inputs named as a call names them."""
    return _header(graph, {}, with_outputs=True)


def _header(graph: Graph, spelling: Mapping[str, str], with_outputs: bool) -> str:
    notation = Notation()
    own = notation.name
    notation.name = lambda atom: spelling.get(own(atom), own(atom))
    inputs = ", ".join(f"{spelling.get(str(n.name), n.name)}: {n.type.show(notation)}" for n in graph.inputs)
    outputs = ", ".join(node.type.show(notation) for node in graph.outputs)
    returns = "" if not with_outputs else f" -> ({outputs})" if len(graph.outputs) > 1 else f" -> {outputs}"
    guard = "" if graph.body.assumes == TRUE else f" where {notation.show(graph.body.assumes)}"
    return f"graph {graph.name}({inputs}){returns}{guard}"


def spellings(names: list[str]) -> dict[str, str]:
    """Valid, distinct names for an imported model's. Those that are valid already stay."""
    once, taken = dict.fromkeys(names), {name for name in names if identifier(name) == name}
    return {name: name if identifier(name) == name else distinct(identifier(name), taken) for name in once}


def literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, complex):
        return f"complex({value.real!r}, {value.imag!r})"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _numbers(array: Any) -> str:
    """The shortest text that reads back as the same elements."""
    if array.ndim:
        return f"[{', '.join(map(_numbers, array))}]"
    return str(array[()]) if array.dtype in (np.float32, np.float16) else literal(array.item())


class Printer:
    """With `name_outputs`, the text gives its outputs the names that the graph has for them."""

    def __init__(self, graph: Graph, name_outputs: bool = False) -> None:
        self.graph = graph
        self.lines: list[str] = []
        self.depth = 1
        self.scalars: dict[Atom, Node] = {symbol: node for node in graph.inputs for symbol, _ in node.binds}
        self.returned = graph.output_names * name_outputs
        self.spelling = spellings([*(str(node.name) for node in graph.inputs), *graph.symbols, *self.returned])
        self.names: dict[Node | Atom, str] = {
            symbol: self.spelling[name] for name, symbol in graph.symbols.items() if symbol not in self.scalars
        }
        self.names |= {node: self.spelling[str(node.name)] for node in graph.inputs}
        for node, name in zip(graph.outputs, self.returned):
            if self.spelling[name] not in self.names.values():
                self.names.setdefault(node, self.spelling[name])
        self.taken = {*RESERVED, *self.spelling.values()}
        self.numbers: Counter[str] = Counter()
        self.spelled: set[Atom] = set()  # the abbreviations that are in scope
        self.starts: dict[Node, Node] = {}  # a value that shares its name with the loop result that it starts
        self.notation = Notation(self.name)
        self.source_names = {node.name for outer in graph.body.walk() for node in (outer, *outer.results)}

    def text(self) -> str:
        graph = self.graph
        inputs = set(graph.symbols.values())
        atoms = {atom for node in graph.outputs for size in node.dims for atom in all_atoms(size)}
        # The header can name only the inputs' symbols, and is read after the checks, which could simplify it.
        learns = any(node.op.teaches for node in graph.body.nodes)
        closed = all(atom in inputs if isinstance(atom, Symbol) else not (atom.abbreviated or learns) for atom in atoms)
        header = _header(graph, self.spelling, with_outputs=closed)
        self.region(graph.body)
        values = list(map(self.value, graph.outputs))
        wanted = [self.spelling[name] for name in self.returned] or values
        self.move(wanted, values)
        self.line(f"return {', '.join(wanted)}")
        sizes = [
            f"  {self.names[symbol]} = int({self.names[node]})"
            for symbol, node in self.scalars.items()
            if symbol in self.names
        ]
        return "\n".join([header + " {", *sizes, *self.lines, "}"]) + "\n"

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def fresh(self, hint: str | None, stem: str) -> str:
        name = hint = hint and identifier(hint)
        while name is None or name in self.taken or (name != hint and name in self.source_names):
            self.numbers[hint or stem] += 1
            name = f"{hint}_{self.numbers[hint] + 1}" if hint else f"{stem}{self.numbers[stem]}"
        self.taken.add(name)
        return name

    def name(self, item: Node | Atom) -> str:
        if item not in self.names:
            if isinstance(item, Node):
                self.names[item] = self.name(self.starts[item]) if item in self.starts else self.fresh(item.name, "t")
            elif item in self.scalars:  # a typed input wraps in arithmetic and a size does not, so they differ
                self.names[item] = self.fresh(f"{self.scalars[item].name}_size", "n")
            else:
                hint = item.name if isinstance(item, Symbol) and not item.anonymous else None
                self.names[item] = self.fresh(hint, "n")
        return self.names[item]

    def spell(self, sizes: list[Dim | Cond]) -> None:
        """Defines the abbreviations that `sizes` use."""
        for size in sizes:
            for atom in all_atoms(size, lambda atom: atom not in self.spelled):
                if atom.abbreviated and atom not in self.spelled:
                    self.spelled.add(atom)
                    definition = self.notation.definition(atom)
                    self.names.pop(atom, None)
                    self.line(f"{self.name(atom)} = {definition}")

    def value(self, value: Any, bare: bool = False) -> str:
        if isinstance(value, Node):
            if value.op.name != "scalar":
                return self.name(value)
            number = value.operands["value"]
            self.spell(value.sizes)
            is_size = isinstance(number, Dim | Cond)
            text = self.value(number) if is_size else _numbers(np.array(number, value.dtype.numpy))
            return text if bare else f"{value.dtype}({text})"
        if isinstance(value, Dim | Cond):
            return self.notation.show(value)
        return f"[{', '.join(map(self.value, value))}]" if isinstance(value, tuple) else literal(value)

    def expression(self, node: Node) -> str:
        op = node.op
        if op.name == "constant":
            return f"{node.dtype}({_numbers(node.operands['values'])})"
        if op.name == "load":
            return f"load({literal(node.operands['weights'].file)}, {literal(node.operands['weights'].name)})"
        typed = any(node.operands[name].op.name != "scalar" for name in op.promoted)
        texts = {name: self.value(value, typed and name in op.promoted) for name, value in node.operands.items()}
        if op.infix:
            parts = [
                f"({text})" if text[0] == "-" or (" " in text and not _is_call(text)) else text
                for text in texts.values()
            ]
            return f" {op.infix} ".join(parts) if len(parts) == 2 else op.infix + parts[0]
        positional = [text for name, text in texts.items() if name not in op.defaults]
        keywords = [
            f"{name}={text}"
            for name, text in texts.items()
            if name in op.defaults and text != self.value(op.defaults[name])
        ]
        return f"{op.name}({', '.join(positional + keywords)})"

    def region(self, region: Region) -> None:
        self.coalesce(region)
        for node in region.nodes:
            self.statement(node)

    def statement(self, node: Node) -> None:
        if node.op.name == "scalar":
            return
        self.spell([size for size in node.sizes if all(size is not r.cond for r in node.requires)])
        if node.op is IF:
            self.branch(node)
        elif node.op in (FOR, WHILE):
            self.loop(node)
        elif node.op.name == "assert":
            self.line(f"assert {self.value(node.operands['cond'])}, {self.value(node.operands['message'])}")
        elif node.type is NO_VALUE:
            self.line(self.expression(node))
        else:
            text, name = self.expression(node), self.name(node.binds[0][0] if node.binds else node)
            self.line(f"{name} = {text}" if node.binds else f"{name}: {node.type.show(self.notation)} = {text}")

    def coalesce(self, region: Region) -> None:
        """Lets a value that only starts a loop share the carried value's name, which saves an assignment."""
        uses = Counter(region.yields)
        for node in region.nodes:
            uses.update([*node.args, *(value for inner in node.regions for value in inner.captures)])
        own = set(region.nodes)
        for node in region.nodes:
            for start, result in zip(node.operands["initial"], node.results) if node.op in (FOR, WHILE) else ():
                if start in own and uses[start] == 1 and start.op.name != "scalar" and start not in self.names:
                    self.starts[start] = result

    def assign(self, targets: list[Node], values: list[Node]) -> None:
        texts = [(self.value(value), self.name(target)) for target, value in zip(targets, values)]
        self.move([target for _, target in texts], [value for value, _ in texts])

    def move(self, targets: list[str], values: list[str]) -> None:
        if moves := sorted((target, value) for target, value in zip(targets, values) if target != value):
            self.line(f"{', '.join(target for target, _ in moves)} = {', '.join(value for _, value in moves)}")

    def measure(self, nodes: list[Node]) -> None:
        for node in sorted(nodes, key=self.name):
            for symbol, axis in node.binds:
                self.line(f"{self.name(symbol)} = get_dimension_size({self.name(node)}, {axis})")

    def block(self, region: Region, carried: list[Node], targets: list[Node]) -> None:
        """A yield takes its target's name where it is made, if the old value is not needed after that."""
        spelled = set(self.spelled)
        self.depth += 1
        self.measure(carried)
        positions = {node: position for position, node in enumerate(region.nodes)}
        for k, value in enumerate(region.yields):
            free = not carried or region.last_use.get(carried[k], -1) <= positions.get(value, -2)
            if value in positions and free and value.op.name != "scalar" and region.yields.count(value) == 1:
                self.names[value] = self.name(targets[k])
        self.region(region)
        self.assign(targets, region.yields)
        self.depth -= 1
        self.spelled = spelled

    def loop(self, node: Node) -> None:
        (body,) = node.regions
        results, carried = list(node.results), node.carried
        for value, result in zip(carried, results):
            self.names[value] = self.name(result)
        self.assign(results, list(node.operands["initial"]))
        if node.op is FOR:
            counter, _ = body.parameters[0].binds[0]
            self.line(f"for {self.name(counter)} in range({self.value(node.operands['count'])}) {{")
        else:
            self.line(f"while {self.name(results[0])} {{")
        self.block(body, carried, results)
        self.line("}")
        self.measure(results)

    def branch(self, node: Node) -> None:
        then, otherwise = node.regions
        self.line(f"if {self.value(node.operands['cond'])} {{")
        self.block(then, [], list(node.results))
        if otherwise.nodes or otherwise.yields:
            self.line("} else {")
            self.block(otherwise, [], list(node.results))
        self.line("}")
        self.measure(list(node.results))


def _is_call(text: str) -> bool:
    """Whether the text is one call, such as `min(a, b)`, and not `min(a, b) + max(a, b)`."""
    name, _, rest = text.partition("(")
    depth = 1
    for character in rest[:-1]:
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return False
    return name.isidentifier() and text.endswith(")")
