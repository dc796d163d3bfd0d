"""The meaning of each kind of expression."""

import ast
import math
import warnings
from collections.abc import Callable, Mapping
from functools import reduce

from graphlang.dims import TRUE, Cond, Dim, dim, equal, every, plain
from graphlang.errors import CompileError, suggest
from graphlang.ir.builder import BODY_STEPS, Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops import elementwise as each
from graphlang.ops.control import branch
from graphlang.ops.indexing import get_item
from graphlang.ops.known import known_size
from graphlang.ops.sizes import condition
from graphlang.ops.table import REQUIRED, Value, bind_arguments
from graphlang.ops.values import Number, astype, tensor, type_of
from graphlang_grammar import Syntax
from graphlang_runtime.dtypes import BOOL, DTYPES, DType

CONSTANTS: dict[str, Value] = {"True": True, "False": False, "None": None, "inf": math.inf, "nan": math.nan, **DTYPES}
EXTRA_CONSTANTS: dict[str, Value] = {"pi": math.pi, "newaxis": None}
OPERATORS = each.BINARY_OPERATORS | {"@": OPS["matmul"]}
MAX_SEQUENCE = 1 << 16
TOO_LONG = f"a list made this way has at most {MAX_SEQUENCE} items"

Function = Callable[..., Value]


class Expressions:
    """`functions` are the graphs and ops that can be called. With `pinned`, all is blamed on the caller's line."""

    def __init__(
        self, b: Builder, functions: Mapping[str, Function], names: dict[str, Value], pinned: bool = False
    ) -> None:
        self.b, self.functions, self.names, self.pinned = b, functions, names, pinned
        self.in_type = False  # in a type or a where clause, an integer input stands for its value as a size

    def at(self, syntax: Syntax) -> Builder:
        if not self.pinned:
            self.b.span = syntax.span
        return self.b

    def value(self, syntax: Syntax) -> Value:
        if not self.pinned:
            self.b.spend(1)
        return getattr(self, f"on_{syntax.kind}")(syntax, *syntax.items)

    def as_size(self, syntax: Syntax) -> Value:
        outer, self.in_type = self.in_type, True
        try:
            return self.value(syntax)
        finally:
            self.in_type = outer

    def on_name(self, syntax: Syntax, name: str) -> Value:
        for scope in (self.names, CONSTANTS, EXTRA_CONSTANTS):
            if name in scope:
                value = scope[name]
                if isinstance(value, CompileError):
                    raise self.at(syntax).error(value.message)
                if self.in_type and isinstance(value, Node) and not value.rank:
                    return known_size(self.b, value) or value
                return value
        known = [*self.names, *CONSTANTS]
        hint = f"; to call the op, write {name}(...)" if name in self.functions else suggest(name, known)
        raise self.at(syntax).error(f"unknown name '{name}'{hint}")

    def on_number(self, syntax: Syntax, text: str) -> Value:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text)
        except (SyntaxError, ValueError):
            raise self.at(syntax).error(f"this is not a valid {syntax.kind}") from None

    on_string = on_number

    def on_ellipsis(self, syntax: Syntax) -> Value:
        return ...

    def on_tuple(self, syntax: Syntax, *items: Syntax) -> Value:
        return self.bounded(syntax, tuple(map(self.value, items)))

    def on_list(self, syntax: Syntax, *items: Syntax) -> Value:
        return self.bounded(syntax, list(map(self.value, items)))

    def bounded(self, syntax: Syntax, sequence: Value) -> Value:
        """Lists can share their rows, so `a = [a, a]` would double at no cost until something reads it."""
        room, pending = MAX_SEQUENCE + max(0, syntax.span.end - syntax.span.start), [sequence]
        while pending:
            items = pending.pop()
            if (room := room - len(items)) < 0:
                raise self.at(syntax).error(TOO_LONG)
            pending += [item for item in items if isinstance(item, list | tuple)]
        return sequence

    def was_list(self, value: Value) -> bool:
        """Whether it is a tensor that a loop or branch made of a list."""
        return isinstance(value, Node) and value in self.b.lists

    def on_slice(self, syntax: Syntax, *parts: Syntax | None) -> Value:
        return slice(*(part and self.value(part) for part in parts))

    def on_unary(self, syntax: Syntax, sign: str, operand: Syntax) -> Value:
        value = self.value(operand)
        return each.UNARY_OPERATORS[sign](self.at(syntax), value)

    def on_binary(self, syntax: Syntax, *_: object) -> Value:
        chain = []  # a long sum nests to the left, and must not nest our calls
        while syntax.kind == "binary":
            chain.append(syntax)
            syntax = syntax.items[0]
        result = self.value(syntax)
        for link in reversed(chain):
            result = self.operate(link, link.items[1], result, self.value(link.items[2]))
        return result

    def operate(self, syntax: Syntax, sign: str, left: Value, right: Value) -> Value:
        b, sequences = self.at(syntax), [side for side in (left, right) if isinstance(side, list | tuple)]
        count = next((side for side in (left, right) if type(side) is int), None)
        if (sign == "+" and len(sequences) == 2) or (sign == "*" and sequences and count is not None):
            if max(sum(map(len, sequences)), 1) * (count or 1) > MAX_SEQUENCE:
                raise b.error(TOO_LONG)
            return self.bounded(syntax, type(left)([*left, *right]) if count is None else sequences[0] * max(count, 0))
        was_list = self.was_list(left) or self.was_list(right)
        if was_list and ((sign == "+" and sequences) or (sign == "*" and count is not None)):
            raise b.error(
                f"a list that a loop or branch changes is a tensor, so {sign} is ambiguous; use array() or concat()"
            )
        if sign == "+" and isinstance(left, str) and isinstance(right, str) and len(left + right) <= MAX_SEQUENCE:
            return left + right
        if sign in ("==", "!=") and (same := self.same_plain_value(left, right)) is not None:
            return same if sign == "==" else each.logical_not(b, same)
        return OPERATORS[sign](b, left, right)

    def same_plain_value(self, left: Value, right: Value) -> bool | Cond | None:
        """Equality of dtypes, strings, None and shapes. None if they are to be compared as tensors."""
        if any(side is None or isinstance(side, DType | str) for side in (left, right)):
            return type(left) is type(right) and left == right
        if not all(isinstance(s, list | tuple) and all(isinstance(i, int | Dim) for i in s) for s in (left, right)):
            return None
        return len(left) == len(right) and plain(every(equal(dim(a), b) for a, b in zip(left, right)))

    def on_comparison(self, syntax: Syntax, *items: Value) -> Value:
        operands = [self.value(item) for item in items[::2]]
        links = [self.operate(syntax, *link) for link in zip(items[1::2], operands, operands[1:])]
        return reduce(lambda a, b: each.logical_and(self.b, a, b), links)

    def truth(self, syntax: Syntax) -> Cond | Node:
        value = self.value(syntax)
        return condition(self.at(syntax), value)

    def on_not_(self, syntax: Syntax, operand: Syntax) -> Value:
        return each.logical_not(self.b, self.truth(operand))

    def on_logical(self, syntax: Syntax, left: Syntax, word: str, right: Syntax) -> Value:
        """The right side is computed only if it matters, since the left may be its guard."""
        b, value, decisive = self.b, self.value(left), word == "or"
        first = condition(self.at(left), value)
        if type(value) in (int, float):  # a number gives one of the two operands, as in Python
            return value if bool(value) == decisive else self.value(right)
        if (
            isinstance(value, Dim)
            and right.kind in ("number", "name")
            and type(other := self.value(right)) in (int, Dim)
        ):
            return each.where(b, first, *((value, other) if decisive else (other, value)))
        if isinstance(first, Cond):
            if first.constant == decisive:
                return decisive
            b.spend(0 if self.pinned else BODY_STEPS)
            with b.region(assumes=TRUE if self.in_type else ~first if decisive else first):
                second = self.truth(right)
                outer = isinstance(second, Cond) and not any(node.binds or node.results for node in b.current.nodes)
            if outer and isinstance(second, Cond) and (self.in_type or not _may_divide_by_zero(b, second)):
                return (each.logical_or if decisive else each.logical_and)(b, first, second)
            if first.constant is not None:
                return self.truth(right)
        bodies = [lambda: {word: decisive}, lambda: {word: astype(b, self.truth(right), BOOL)}]
        result = branch(self.at(syntax), first, bodies if decisive else bodies[::-1])[word]
        result.name = None
        return result

    def on_attribute(self, syntax: Syntax, owner: Syntax, name: str) -> Value:
        value, b = self.value(owner), self.at(syntax)
        attributes: dict[str, Callable[[], Value]] = {
            "dtype": lambda: type_of(b, value).dtype,
            "ndim": lambda: len(type_of(b, value).dims),
            "T": lambda: OPS["transpose"](b, value),
            "mT": lambda: OPS["swapaxes"](b, value, -1, -2),
            **{op: lambda: OPS[name](b, value) for op in ("shape", "size", "real", "imag")},
        }
        if name not in attributes:
            hint = f"; to call the op, write .{name}()" if name in self.functions else suggest(name, attributes)
            raise b.error(f"there is no attribute '{name}'{hint}")
        return attributes[name]()

    def subscript_items(self, syntax: Syntax) -> list[Value]:
        """A lone tuple is the whole index, unless a comma follows it: `x[(0, 2)]` against `x[(0, 2),]`."""
        items = [self.value(item) for item in syntax.items[1:]]
        if len(items) > 1 or not isinstance(items[0], tuple):
            return items
        rest = syntax.span.source.text[syntax.items[1].span.end : syntax.span.end]
        return items if "," in rest.rpartition(")")[2] else list(items[0])

    def on_subscript(self, syntax: Syntax, owner: Syntax, *_: Syntax) -> Value:
        value, items = self.value(owner), self.subscript_items(syntax)
        b = self.at(syntax)
        if isinstance(value, list | tuple) and len(items) == 1:
            (item,) = items
            parts = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
            if item is not None and all(part is None or type(part) is int for part in parts):
                try:
                    return value[item]
                except (IndexError, ValueError):
                    raise b.error(f"this index is out of range for {len(value)} items") from None
        result = get_item(b, tensor(b, value, "what is indexed"), items)
        return OPS["int"](b, result) if _is_shape(value) and not result.rank else result

    def on_call(self, syntax: Syntax, callee: Syntax, *arguments: Syntax) -> Value:
        if callee.kind not in ("name", "attribute"):
            raise self.at(callee).error("only ops and graphs can be called")
        name, args = callee.items[-1], [self.value(owner) for owner in callee.items[:-1]]
        keywords: dict[str, Value] = {}
        for argument in arguments:
            if argument.kind == "keyword" and argument.items[0] not in keywords:
                keywords[argument.items[0]] = self.value(argument.items[1])
            elif keywords:
                twice = argument.kind == "keyword"
                raise self.at(argument).error(
                    "this argument is given twice" if twice else "this must come before the keywords"
                )
            else:
                args.append(self.as_size(argument) if name == "require" else self.value(argument))
        b = self.at(syntax)
        if name not in self.functions:
            if name in DTYPES:
                return astype(b, bind_arguments(b, name, {"x": REQUIRED}, args, keywords)["x"], DTYPES[name])
            raise self.at(callee).error(f"unknown op or graph '{name}'{suggest(name, self.functions)}")
        function = self.functions[name]
        if function is OPS.get(name):
            args = gather_variadic(b, name, args, is_method=callee.kind == "attribute")
        return function(b, *args, **keywords)


def _is_shape(value: Value) -> bool:
    """Whether it is a tuple of sizes, whose items stay weak."""
    return isinstance(value, tuple) and all(type(item) in (int, Dim) for item in value)


def gather_variadic(b: Builder, name: str, args: list[Value], is_method: bool) -> list[Value]:
    """The few calls that take any number of arguments."""
    if is_method and name in ("reshape", "transpose") and len(args) > 2:
        return [args[0], args[1:]]
    if name == "einsum" and len(args) > 1:
        is_gathered = len(args) == 2 and isinstance(args[1], list) and all(isinstance(x, Node) for x in args[1])
        return args if is_gathered else [args[0], args[1:]]
    if name in ("min", "max") and len(args) == 1 and _is_shape(args[0]) and args[0]:
        args = [args[0][0], *args[0]]
    if name in ("min", "max") and len(args) > 2 and isinstance(args[0], Number | Dim):
        return [reduce(lambda x, y: OPS[name](b, x, y), args[:-1]), args[-1]]
    return args


def _may_divide_by_zero(b: Builder, cond: Cond) -> bool:
    return any(not b.facts.proves(~equal(divisor, 0)) for atom in cond.atoms for divisor in atom.divisors)
