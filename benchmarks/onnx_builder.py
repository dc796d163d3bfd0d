"""Writes an ONNX model as nested calls, such as `o.Gather(x, o.Add(ids, 1), axis=1)`."""

import functools
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from timing import as_tuple

OPSET = 23


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...] | None = None  # known only for inputs


class Builder:
    """An operand may be a constant: an array, Python's integers as i64, or its floats as f32. None leaves one out."""

    def __init__(self):
        self.nodes, self.constants = [], []

    def __getattr__(self, op):
        return functools.partial(self._node, op)

    def _name(self, operand):
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        array = np.asarray(operand, np.float32 if type(operand) is float else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def _node(self, op, *operands, outputs=1, **attributes):
        if "to" in attributes:
            attributes["to"] = helper.np_dtype_to_tensor_dtype(np.dtype(attributes["to"]))
        names = [f"node{len(self.nodes)}_{k}" for k in range(outputs)]
        self.nodes.append(helper.make_node(op, list(map(self._name, operands)), names, **attributes))
        return Value(names[0]) if outputs == 1 else list(map(Value, names))


def build(form, inputs):
    """The model for exactly these shapes and integers, and the arrays to feed it."""
    arguments = [x if isinstance(x, int) else Value(f"input{k}", x.shape) for k, x in enumerate(inputs)]
    feed = {value.name: x for value, x in zip(arguments, inputs) if isinstance(value, Value)}
    results = form(builder := Builder(), *arguments)
    results = [results] if isinstance(results, Value) else as_tuple(results)
    graph = helper.make_graph(
        builder.nodes,
        "main",
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in feed.items()],
        [helper.make_empty_tensor_value_info(result.name) for result in results],
        builder.constants,
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)]), feed
