"""Dims as sympy expressions, which is how shapes are shown to programs.

sympy's own floor, Mod, Min and Max are slow, and wrong on some integer expressions. These stay as they are until
their arguments are numbers, so `subs` gives what Python's operators would.
"""

from typing import Any

import sympy

from graphlang.dims.expr import Atom, Dim, Symbol
from graphlang.dims.interpret import Evaluation, Interpreter
from graphlang.dims.text import Notation


class _IntegerFunction(sympy.Function):  # type: ignore[misc]
    is_integer = True
    operation: str

    @classmethod
    def eval(cls, *args: Any) -> Any:
        if all(arg.is_Integer for arg in args):
            return sympy.Integer(Evaluation({}).apply(cls.operation, [int(arg) for arg in args]))
        return None

    def _sympystr(self, printer: Any) -> str:
        args = [printer.doprint(arg) for arg in self.args]
        if self.operation == "div":
            return "({})".format("//".join(text if arg.is_Atom else f"({text})" for arg, text in zip(self.args, args)))
        return f"{self.operation}({', '.join(args)})"


class FloorDiv(_IntegerFunction):
    operation = "div"


class Min(_IntegerFunction):
    operation = "min"


class Max(_IntegerFunction):
    operation = "max"


class Where(_IntegerFunction):
    operation = "where"

    @classmethod
    def eval(cls, *args: Any) -> Any:
        return args[1] if args[0] is sympy.true else args[2] if args[0] is sympy.false else None


class _ToSympy(Interpreter):
    def __init__(self) -> None:
        super().__init__()
        self.notation = Notation()

    def symbol(self, symbol: Symbol) -> Any:
        return sympy.Symbol(symbol.name, integer=True, nonnegative=symbol.interval[0] >= 0 or None)

    def compound(self, atom: Atom) -> Any:
        return sympy.Symbol(self.notation.name(atom), integer=True) if atom.is_long else super().compound(atom)

    def compare(self, kind: str, difference: Dim) -> Any:
        return sympy.Rel(self(difference), 0, kind)

    def apply(self, kind: str, args: list[Any]) -> Any:
        return {"div": FloorDiv, "min": Min, "max": Max, "where": Where}[kind](*args)

    def join(self, kind: str, parts: list[Any]) -> Any:
        return (sympy.And if kind == "and" else sympy.Or)(*parts)


def to_sympy(value: Dim) -> Any:
    """An int if the value is constant, and otherwise a sympy expression."""
    return _ToSympy()(value)
