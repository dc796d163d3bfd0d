"""The op table. An op is a function that checks its operands and adds nodes; there are three kinds.

`@primitive` adds a node of its own, and gives beside it the op's meaning in NumPy (`evaluate`) and, unless a rewrite
lowers it or a library computes it (`step`), its element as a function of its index (`element`).
`@composite` is written in terms of other ops, and stays one node until the `expand` pass.
`@macro` leaves only the nodes that it is made of.

Arguments are converted as their annotations say; see CONVERSIONS.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any, Protocol, TypeVar, get_args

from graphlang.dims import Cond, Dim, Facts, plain
from graphlang.errors import suggest
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node, Op, leaves, map_leaves, note_call
from graphlang.ir.prune import prune
from graphlang_runtime.dtypes import DType
from graphlang_runtime.expr import Expr

Value = Any  # whatever an expression can be: a Node, Dim, Cond, number, string, dtype, None, or a sequence of them
Shape = tuple[Dim, ...]
Ints = tuple[int, ...]
Index = tuple[Dim, ...]
Array = Any
REQUIRED = inspect.Parameter.empty
F = TypeVar("F", bound=Callable[..., Any])


class Tensor(Protocol):
    """A node as an `element` function sees it."""

    dtype: DType
    dims: Shape


class Site(Protocol):
    """The place in a kernel where an element is wanted."""

    facts: Facts

    def read(self, tensor: Tensor, index: Sequence[Dim]) -> Expr: ...

    def expr(self, value: Dim | Cond) -> Expr: ...

    def branch(self, cond: Cond, then: "Callable[[Site], Expr]", otherwise: "Callable[[Site], Expr]") -> Expr: ...

    def reduce(
        self,
        extents: Shape,
        item: "Callable[[Site, Index], Expr]",
        identity: Expr,
        combine: Callable[[Expr, Expr], Expr],
    ) -> Expr: ...


# NumPy's other names for some arguments.
SYNONYMS = {"a": "x", "a_min": "min", "a_max": "max", "correction": "ddof", "indices": "ids", "N": "n", "M": "m"}
OPS: dict[str, "Definition"] = {}
CONVERSIONS: dict[Any, Callable[[Builder, Value, str], Any]] = {}  # filled by arguments.py


class Definition(Op):
    def __init__(self, build: Callable[..., Value], name: str | None = None) -> None:
        super().__init__(name or build.__name__.rstrip("_"))
        self.build = build
        written = list(inspect.signature(build).parameters.values())[1:]
        self.declare({parameter.name: parameter.default for parameter in written})
        self.defaults |= {p.name: ... for p in written if p.kind is p.KEYWORD_ONLY and p.default is REQUIRED}
        self.annotations = {parameter.name: parameter.annotation for parameter in written}
        self.meaning: Callable[..., Array] | None = None
        self.element_at: Callable[..., Expr] | None = None
        self.cost = 0  # of one element, in simple operations
        self.is_step = False
        OPS[self.name] = self

    def declare(self, parameters: dict[str, Value]) -> None:
        self.parameters = parameters
        self.defaults = {name: default for name, default in parameters.items() if default is not REQUIRED}

    def evaluate(self, meaning: F) -> F:
        """Takes the operands by name, with arrays for nodes and ints for dims."""
        self.meaning = meaning
        return meaning

    def step(self, meaning: Callable[..., Array]) -> None:
        """`evaluate`, for an op that the runtime computes by its library step of the same name."""
        self.meaning, self.is_step = meaning, True

    def element(self, element_at: F) -> F:
        """Takes a Site, the result as a Tensor, the index, and the operands by name."""
        self.element_at = element_at
        return element_at

    def __call__(self, b: Builder, /, *args: Value, **keywords: Value) -> Any:
        with b.operation([arg for arg in leaves((args, keywords)) if isinstance(arg, Node)], self):
            operands = self.bind(b, args, keywords)
            result = self.trace(b, operands) if self.is_composite else self.build(b, **operands)
        note_call(self.name, operands, result)
        return plain(result)

    def bind(self, b: Builder, args: Sequence[Value], keywords: dict[str, Value]) -> dict[str, Any]:
        operands = bind_arguments(b, self.name, self.parameters, args, keywords)
        for name, value in operands.items():
            annotation = self.annotations.get(name)
            if (convert := CONVERSIONS.get(annotation)) and not (value is None and NoneType in get_args(annotation)):
                operands[name] = convert(b, value, f"'{name}' of {self.name}")
        return operands

    def trace(self, b: Builder, operands: dict[str, Any]) -> Value:
        if any(isinstance(leaf, Node) and leaf.type.weak for leaf in leaves(operands)):
            return self.build(b, **operands)  # text cannot say that a tensor is weak, so the call could not be printed
        with b.region(conditional=False) as body, b.operation(op=self):
            result = self.build(b, **operands)
        inner = body.bound_symbols()
        if (
            isinstance(result, Node)
            and result not in leaves(operands)
            and not any(size.symbols & inner for size in result.dims)
        ):
            body.yields = [result]
            node = b.make(self, result.type, **map_leaves(operands, lambda leaf: leaf))  # lists become tuples
            return b.append(replace(node, regions=(prune(body),)))
        return self.build(b, **operands)


def bind_arguments(
    b: Builder, name: str, parameters: dict[str, Value], args: Sequence[Value], keywords: dict[str, Value]
) -> dict[str, Any]:
    """Matches a call to the parameters of an op or a graph, which are names with their defaults."""
    names = list(parameters)
    if len(args) > len(names):
        raise b.error(f"{name} takes at most {len(names)} argument{'s' * (len(names) != 1)}, not {len(args)}")
    given = dict(zip(names, args))
    for keyword, value in keywords.items():
        if keyword not in names and SYNONYMS.get(keyword) in names:
            keyword = SYNONYMS[keyword]
        if keyword not in names:
            raise b.error(f"{name} has no argument '{keyword}'{suggest(keyword, names)}")
        if keyword in given:
            raise b.error(f"{name} is given '{keyword}' twice")
        given[keyword] = value
    for parameter, default in parameters.items():
        if given.setdefault(parameter, default) is REQUIRED:
            raise b.error(f"{name} needs the argument '{parameter}'")
    return {name: given[name] for name in names}


def primitive(build: Callable[..., Value]) -> Definition:
    return Definition(build)


macro = primitive  # the same entry; it just never adds a node of its own


def composite(build: Callable[..., Value]) -> Definition:
    definition = Definition(build)
    definition.is_composite = True
    return definition


def alias(definition: Definition, *names: str) -> None:
    OPS.update(dict.fromkeys(names, definition))
