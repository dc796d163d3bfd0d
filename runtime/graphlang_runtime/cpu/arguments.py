"""How the CPU's entry takes its inputs from Python, where it gets memory, and how it gives its outputs.

The entry's `self` goes on with the constant inputs and then `Arguments.objects`. It passes the call on to the last
item unless each argument is given by position, and is a contiguous array of the right dtype and rank or a plain number.
"""

from collections.abc import Sequence
from typing import Any

from graphlang_runtime import program as p
from graphlang_runtime.cpu import objects
from graphlang_runtime.cpu.entry import Entry
from graphlang_runtime.cpu.native import on_stack, read
from graphlang_runtime.dtypes import BOOL, F32, F64, I32, I64
from graphlang_runtime.expr import Expr, call, const, load, select, stack, symbol


class Arguments(Entry):
    def __init__(self, program: p.Program) -> None:
        super().__init__(program)
        self.objects: list[Any] = []  # dtypes, (name, options) of library steps, and (constant, Packing)

    def object(self, value: Any) -> Expr:
        if value not in self.objects:
            self.objects.append(value)
        return self.item(1 + self.program.constants + self.objects.index(value))

    def read_inputs(self) -> None:
        code, passed = self.code, len(self.program.inputs) - self.program.constants
        usable = code.let("usable", const(False, BOOL))
        with code.into(p.Block()) as reading:
            with code.when(self.count.ne(passed) | self.keywords.ne(0)):
                code.add(p.Leave())
            for position, array in enumerate(self.program.inputs):
                self.read_input(
                    array, read(self.args, position) if position < passed else self.item(1 + position - passed)
                )
            self.check_donations(passed)
            code.set(usable, 1)
        code.add(p.Attempt(reading))
        with code.when(~usable):
            otherwise = read(self.self_ + objects.TUPLE_ITEMS, read(self.self_ + objects.TUPLE_LENGTH) - 1)
            code.give(call("PyObject_Vectorcall", otherwise, self.args, self.count, self.keywords))

    def check_donations(self, passed: int) -> None:
        """Each must be an array that can be written, and that overlaps no other input."""
        code, inputs = self.code, self.program.inputs[:passed]
        ends = [array.buffer + array.nbytes for array in inputs]
        for position in self.program.donated:
            value, own = read(self.args, position), inputs[position]
            with code.when(read(value + objects.TYPE).ne(symbol("PyArray_Type"))):
                code.add(p.Leave())
            unfit = (load(I32, value + objects.FLAGS) & objects.WRITEABLE).eq(0)
            for other, end in zip(inputs, ends):
                if other is not own and not other.strides:
                    unfit |= own.buffer.max(other.buffer) < end.min(ends[position])
            with code.when(unfit):
                code.add(p.Leave())

    def read_input(self, array: p.Array, value: Expr) -> None:
        code, dtype, buffer = self.code, array.dtype, array.buffer
        if array.strides:  # the caller has looked at it
            code.set(buffer, read(value + objects.DATA))
        else:
            code.set(buffer, call("graphlang_read_array", value, self.object(dtype), len(array.shape)))
        for axis, stride in enumerate(array.strides):
            code.set(stride, read(read(value + objects.STRIDES), axis) / dtype.size)
        if not array.shape and (dtype.is_integer or dtype in (BOOL, F32, F64)):
            with code.when(buffer.eq(0)):
                if dtype.kind != "f":
                    (low, high), type_ = dtype.limits, symbol("PyBool_Type" if dtype is BOOL else "PyLong_Type")
                    code.set(buffer, call("graphlang_read_int", value, type_, low, min(high, I64.limits[1]), stack(1)))
                else:
                    code.set(buffer, call("graphlang_read_float", value, dtype.size, stack(1)))
        with code.when(buffer.eq(0)):
            code.add(p.Leave())
        for axis, size in enumerate(array.shape):
            code.set(size, read(read(value + objects.SHAPE), axis))

    def outputs(self) -> Expr:
        arrays = []
        for array in self.program.outputs:
            lender = const(0)
            for position in self.program.donated:
                given = read(self.args, position)
                lender = select(read(given + objects.DATA).eq(array.buffer), given, lender)
            layout = self.layout(array, array.strides)
            arrays.append(self.code.run("graphlang_hand_over", *layout, self.slot(array.buffer), lender))
        return arrays[0] if len(arrays) == 1 else call("graphlang_pack", on_stack(self.code, arrays), len(arrays))

    def layout(self, array: p.Array, strides: Sequence[Expr] = ()) -> tuple[Expr | int, ...]:
        """The dtype, rank, shape and strides, as NumPy takes them."""
        steps = on_stack(self.code, [stride * array.dtype.size for stride in strides]) if strides else 0
        return self.object(array.dtype), len(array.shape), on_stack(self.code, array.shape), steps

    def reserve(self, slot: Expr, size: Expr) -> Expr:
        return call("graphlang_reserve", slot, size)

    def release(self, slot: Expr) -> None:
        self.code.run("graphlang_vacate", slot)

    def clean_up(self) -> None:
        for slot in self.slots.values():
            self.release(slot)
