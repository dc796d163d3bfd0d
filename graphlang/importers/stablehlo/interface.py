"""The names and dims of a function's inputs and outputs.

JAX writes every symbolic dim as `?`. Their names are the `jax.global_constant` arguments of the function that `main`
wraps, and the messages of its shape assertions spell each input's shape in those names.
"""

import ast
import re
from collections.abc import Iterator

from graphlang.dims import Dim, Facts, Symbol, dim, product
from graphlang.importers.stablehlo.forms import Function
from graphlang.importers.stablehlo.translator import Translator
from graphlang.ir.names import UNUSABLE, distinct
from graphlang.ir.node import Node

SHAPE_ASSERTION = "custom_call @shape_assertion"
GLOBAL_CONSTANT = "jax.global_constant"
SPECIFICATIONS = re.compile(r"shapes specifications: (.*?\))\. ")
FUNCTIONS = {"floordiv": Facts.div, "mod": Facts.mod, "min": Facts.min, "max": Facts.max}
MAX_POWER = 16


def _fresh(label: object, fallback: str, taken: set[str]) -> str:
    """`params['w']` becomes `params_w`."""
    name = "_".join(re.findall(r"\w+", label, re.ASCII)) if isinstance(label, str) else ""
    return distinct(name if name.isidentifier() else fallback, taken)


def _constant_names(function: Function) -> list[str]:
    """For each argument, the name of the dim that it holds, or an empty string."""
    return [str(notes.get(GLOBAL_CONSTANT) or "") for notes in function.argument_attributes]


def inputs_of(t: Translator, function: Function) -> list[Node]:
    block, taken = function.body, set(UNUSABLE)
    own = zip(block.arguments, _constant_names(function), function.labels)
    labels = {name: constant or label for name, constant, label in own}
    constants = set()
    for op in block.operations:
        callee = t.functions.get(str(op.attributes.get("callee")))
        if callee and (marked := set(filter(None, _constant_names(callee)))):
            constants |= marked
            labels |= {name: label for name, label in zip(op.operands, callee.labels) if not labels.get(name)}
    names = [_fresh(labels[name], f"arg{k}", taken) for k, name in enumerate(block.arguments)]
    symbols = {name: Symbol(_fresh(name, "n", taken)).dim for name in sorted(constants)}
    written = _written_shapes(function, symbols)
    inputs = []
    for name, type_ in zip(names, block.types):
        dims = next(written, None) if None in type_.sizes else None
        dims = dims or [
            Symbol(_fresh(None, f"{name}_{axis}", taken)).dim if size is None else dim(size)
            for axis, size in enumerate(type_.sizes)
        ]
        inputs.append(t.input(name, type_.dtype, dims))
        t.shapes.dims.update(*(size.symbols for size in dims))
    return inputs


def _written_shapes(function: Function, symbols: dict[str, Dim]) -> Iterator[list[Dim]]:
    """The shape of each input that has a dynamic dim, or none unless all can be read and match the types."""
    messages = (
        str(op.attributes.get("error_message")) for op in function.body.operations if op.name == SHAPE_ASSERTION
    )
    found = next(filter(None, map(SPECIFICATIONS.search, messages)), None)
    texts = re.findall(r"\.shape = (\(.*?\))(?=,(?:kw)?args|$)", found[1]) if found else []
    try:
        trees = [ast.parse(f"[{text[1:-1].replace('^', '**')}]", mode="eval").body for text in texts]
        shapes = [[_size(item, symbols) for item in getattr(tree, "elts", ())] for tree in trees]
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return iter(())
    declared = [type_.sizes for type_ in function.body.types if None in type_.sizes]
    return iter(shapes if [tuple(size.constant for size in shape) for shape in shapes] == declared else ())


def _size(tree: ast.expr, symbols: dict[str, Dim]) -> Dim:
    match tree:
        case ast.Constant(int(value)):
            return dim(int(value))
        case ast.Name(name) if name in symbols:
            return symbols[name]
        case ast.UnaryOp(ast.USub(), x):
            return -_size(x, symbols)
        case ast.BinOp(x, ast.Add() | ast.Sub() as op, y):
            return _size(x, symbols) + _size(y, symbols) * (1 if isinstance(op, ast.Add) else -1)
        case ast.BinOp(x, ast.Mult(), y):
            return _size(x, symbols) * _size(y, symbols)
        case ast.BinOp(x, ast.Pow(), ast.Constant(int(power))) if power <= MAX_POWER:
            return product([_size(x, symbols)] * power)
        case ast.Call(ast.Name(name), [x, y]) if name in FUNCTIONS:
            return FUNCTIONS[name](Facts(), _size(x, symbols), _size(y, symbols))  # type: ignore[operator]
    raise ValueError


def output_names(function: Function) -> list[str]:
    """A result that JAX calls `result['loss']` is `loss`."""
    taken: set[str] = set()
    count = len(function.result_types)
    labels = [str(notes.get("jax.result_info", "")).removeprefix("result") for notes in function.result_attributes]
    return [_fresh(label, "output" + str(k) * (count > 1), taken) for k, label in enumerate(labels)]
