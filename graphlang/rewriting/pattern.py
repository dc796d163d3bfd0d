"""A rule as written: its variables, guard and two sides, and each part of a pattern seen as a call."""

import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from graphlang.errors import CompileError, suggest
from graphlang.frontend.annotations import written_dims
from graphlang.frontend.expressions import CONSTANTS, EXTRA_CONSTANTS, OPERATORS, Function, gather_variadic
from graphlang.frontend.module import Helper, LibraryOp, require_distinct
from graphlang.frontend.statements import Body
from graphlang.ir.builder import Builder
from graphlang.ops import OPS
from graphlang.ops.elementwise import UNARY_OPERATORS
from graphlang.ops.indexing import GET, SET, set_item
from graphlang.ops.table import Definition, Value, bind_arguments
from graphlang.ops.values import tensor
from graphlang_grammar import Syntax
from graphlang_runtime.dtypes import DTYPES

DTYPE_CLASSES = {"any": "biufc", "int": "iu", "float": "f"}
ATTRIBUTES = {"T": "transpose", "mT": "transpose", "real": "real", "imag": "imag"}
MAX_TERMS = 10_000  # of one side, with the assignments written out
INDEXING = ("strided_slice", "stride", "take")  # ops that `x[...]` also matches where the source names them
COMMUTATIVE = "add multiply maximum minimum equal not_equal hypot logaddexp bitwise_and bitwise_or bitwise_xor"
# What each op becomes when its operands change places.
MIRRORED = {"less": "greater", "greater": "less", "less_equal": "greater_equal", "greater_equal": "less_equal"}
MIRRORED |= {name: name for name in COMMUTATIVE.split()}


class Call(NamedTuple):
    """An op or graph, with a pattern or a list of patterns for each parameter that is given."""

    name: str
    arguments: dict[str, Any]


class Scope(Body):
    """Evaluates the parts of a rule. Everything is blamed on the line of the graph that matched."""

    def __init__(self, b: Builder, functions: Mapping[str, Function], names: Mapping[str, Value]) -> None:
        super().__init__(b, functions, dict(names), pinned=True)

    def on_stored(self, syntax: Syntax, target: Syntax, sign: str, expression: Syntax) -> Value:
        """The value that `x[i] = v` or `x[i] += v` gives x."""
        x, items = tensor(self.b, self.value(target.items[0])), self.subscript_items(target)
        return set_item(self.b, x, items, self.value(expression), OPERATORS.get(sign))


def parts(syntax: Syntax) -> list[Syntax]:
    """The expressions directly inside, which a callee's name is not."""
    items = syntax.items
    if syntax.kind == "call" and items[0].kind == "name":
        items = items[1:]
    return [item for item in items if isinstance(item, Syntax)]


def walk(syntax: Syntax) -> Iterator[Syntax]:
    """Each expression after those inside it."""
    for part in parts(syntax):
        yield from walk(part)
    yield syntax


def _conjuncts(syntax: Syntax) -> list[Syntax]:
    is_and = syntax.kind == "logical" and syntax.items[1] == "and"
    return [found for part in parts(syntax) for found in _conjuncts(part)] if is_and else [syntax]


class Pattern:
    """Assignments are written out in `left`, `right` and `guard`, which lists the conditions joined by `and`.

    `variables` maps each parameter to its type, if it has one. `names` adds the dims that those types bind.
    """

    def __init__(self, syntax: Syntax, functions: Mapping[str, Function]) -> None:
        self.name, parameters, guard, block = syntax.items
        self.span, self.functions = syntax.span, functions
        require_distinct(parameters.items)
        self.variables: dict[str, Syntax | None] = {}
        self.names = {parameter.items[0] for parameter in parameters.items}
        for name, written, default in (parameter.items for parameter in parameters.items):
            if default:
                raise CompileError("a rule's variable cannot have a default", default.span)
            self.variables[name] = written
            self.declare(written)
        if not block.items or block.items[-1].kind != "replace":
            raise CompileError("a rule must end with `pattern => replacement`", block.span)
        self.assigned: dict[str, Syntax] = {}
        self.terms: dict[str, int] = {}
        for statement in block.items[:-1]:
            self.assign(statement)
        self.left, self.right = map(self.written_out, block.items[-1].items)
        self.guard = _conjuncts(self.written_out(guard)) if guard else []
        self._free: dict[int, frozenset[str]] = {}
        self._calls: dict[int, Call | None] = {}
        self._forms: dict[int, list[Syntax]] = {}

    def declare(self, written: Syntax | None) -> None:
        if written is None:
            return
        if (dtype := written.items[0]) not in DTYPES and dtype not in DTYPE_CLASSES:
            raise CompileError(f"unknown dtype '{dtype}'{suggest(dtype, [*DTYPES, *DTYPE_CLASSES])}", written.span)
        if sum(size.kind == "ellipsis" for size in written_dims(written)) > 1:
            raise CompileError("a type can have only one ...", written.span)
        self.names |= {e.items[0] for size in written_dims(written) for e in walk(size) if e.kind == "name"}

    def assign(self, statement: Syntax) -> None:
        if statement.kind not in ("assign", "update"):
            raise CompileError("only assignments can come before a rule's =>", statement.span)
        target, sign = statement.items[0], statement.items[1][:-1] if statement.kind == "update" else ""
        value = statement.items[-1]
        if target.kind == "subscript":
            target, value = target.items[0], Syntax("stored", (target, sign, value), statement.span)
        elif sign:
            value = Syntax("binary", (target, sign, value), statement.span)
        values = {target: value}
        if target.kind in ("tuple", "list"):
            if value.kind == "tuple" and len(value.items) != len(target.items):
                raise CompileError(
                    f"cannot unpack {len(value.items)} values into {len(target.items)} names", value.span
                )
            numbers = [Syntax("number", (str(k),), target.span) for k in range(len(target.items))]
            picks = [Syntax("subscript", (value, k), target.span._replace(end=0)) for k in numbers]
            values = dict(zip(target.items, value.items if value.kind == "tuple" else picks))
        if wrong := [name for name in values if name.kind != "name"]:
            raise CompileError("cannot assign to this", wrong[0].span)
        done = {name.items[0]: self.written_out(value) for name, value in values.items()}
        self.assigned |= done
        self.terms |= {name: sum(1 for _ in walk(value)) for name, value in done.items()}

    def written_out(self, syntax: Syntax) -> Syntax:
        if sum(self.terms.get(e.items[0], 1) for e in walk(syntax) if e.kind == "name") > MAX_TERMS:
            raise CompileError(f"with its names written out, this has more than {MAX_TERMS:,} terms", syntax.span)
        return self.substitute(syntax)

    def substitute(self, syntax: Syntax) -> Syntax:
        if syntax.kind == "name":
            name, known = syntax.items[0], [*self.assigned, *self.names, *CONSTANTS, *EXTRA_CONSTANTS]
            if name not in known:
                raise CompileError(f"unknown name '{name}'{suggest(name, known)}", syntax.span)
            return self.assigned[name]._replace(span=syntax.span) if name in self.assigned else syntax
        if syntax.kind == "call" and syntax.items[0].kind in ("name", "attribute"):
            callee, name = syntax.items[0], syntax.items[0].items[-1]
            if name not in self.functions and name not in DTYPES:
                raise CompileError(f"unknown op or graph '{name}'{suggest(name, self.functions)}", callee.span)
        inside = set(map(id, parts(syntax)))
        return syntax._replace(items=tuple(self.substitute(i) if id(i) in inside else i for i in syntax.items))

    def check(self) -> None:
        """Refuses a rule that could never match. This is apart, since it makes library ops load."""
        if self.call(self.left) is None:
            raise CompileError("a pattern must be an op, or indexing", self.left.span)
        for syntax in walk(self.left):
            self.call(syntax)
        matched = self.free(self.left)
        matched |= {name for own in matched if (type_ := self.variables.get(own)) for name in self.free(type_)}
        for syntax in (e for side in (self.right, *self.guard) for e in walk(side)):
            if syntax.kind == "name" and (name := syntax.items[0]) in self.names - matched:
                raise CompileError(f"'{name}' is not in the pattern, so it has no value", syntax.span)

    def free(self, pattern: Syntax | list[Syntax]) -> frozenset[str]:
        """The variables in a part of the rule."""
        if isinstance(pattern, list):
            return frozenset().union(*map(self.free, pattern))
        if id(pattern) not in self._free:
            own = self.names.intersection(pattern.items) if pattern.kind == "name" else ()
            self._free[id(pattern)] = self.free(parts(pattern)).union(own)
        return self._free[id(pattern)]

    @functools.cached_property
    def roots(self) -> frozenset[str]:
        """The names of the ops and calls whose nodes it could match."""
        forms = list(self.forms(self.left))
        forms += [inner for form in forms if is_pick(form) for inner in self.forms(form.items[0])]
        names = {call.name for call in map(self.call, forms) if call}
        return frozenset(names | {MIRRORED.get(name, name) for name in names} | set(INDEXING if GET in names else ()))

    def forms(self, syntax: Syntax) -> list[Syntax]:
        """The part, and if it calls a graph that has only assignments, what that returns, written out."""
        if id(syntax) not in self._forms:
            forms = self._forms[id(syntax)] = [syntax]
            unused = dict(self.functions)
            while (call := self.call(forms[-1])) and isinstance(helper := unused.pop(call.name, None), Helper):
                try:
                    forms.append(self._returned(helper, call))
                except CompileError:
                    break
        return self._forms[id(syntax)]

    def _returned(self, helper: Helper, call: Call) -> Syntax:
        inner = copy.copy(self)
        inner.names, inner.terms = set(), {}
        inner.assigned = {name: default for name, _, default in (p.items for p in helper.written) if default}
        inner.assigned |= call.arguments
        for parameter in helper.written:
            inner.declare(parameter.items[1])
        if not helper.block.items or helper.block.items[-1].kind != "return_":
            raise CompileError("it returns nothing")
        for statement in helper.block.items[:-1]:
            inner.assign(statement)
        return inner.written_out(helper.block.items[-1].items[0])

    def call(self, syntax: Syntax) -> Call | None:
        if id(syntax) not in self._calls:
            self._calls[id(syntax)] = self._call(syntax)
        return self._calls[id(syntax)]

    def _call(self, syntax: Syntax) -> Call | None:
        kind, items, b = syntax.kind, syntax.items, Builder()
        b.span, keywords = syntax.span, {}
        function: Function
        if kind == "subscript":
            return Call(GET, {"x": items[0], "items": list(items[1:])})
        if kind == "stored":
            owner, *index = items[0].items
            name = SET + (OPERATORS[items[1]].name if items[1] else "")
            return Call(name, {"x": owner, "items": index, "value": items[2]})
        if kind in ("binary", "comparison") and len(items) == 3:
            function, args = OPERATORS[items[1]], [items[0], items[2]]
        elif kind == "unary":
            function, args = UNARY_OPERATORS[items[0]], [items[1]]
        elif kind == "attribute" and items[1] in ATTRIBUTES:
            function, args = OPS[ATTRIBUTES[items[1]]], [items[0]]
        elif kind == "call" and items[0].kind in ("name", "attribute"):
            *owners, name = items[0].items
            function = self.functions.get(name, OPS["astype"])
            args = [*owners, *(item for item in items[1:] if item.kind != "keyword")]
            args = gather_variadic(b, name, args, bool(owners)) if isinstance(function, Definition) else args
            keywords = dict(item.items for item in items[1:] if item.kind == "keyword")
        else:
            return None
        assert isinstance(function, Definition | Helper)
        helper = function.load() if isinstance(function, LibraryOp) else function
        names = [p.items[0] for p in helper.written] if isinstance(helper, Helper) else helper.parameters
        given = bind_arguments(b, function.name, dict.fromkeys(names), args, keywords)
        return Call(function.name, {name: pattern for name, pattern in given.items() if pattern is not None})


def is_pick(syntax: Syntax) -> bool:
    """`f(x)[0]`, which may be one of several results."""
    return syntax.kind == "subscript" and [item.kind for item in syntax.items] == ["call", "number"]
