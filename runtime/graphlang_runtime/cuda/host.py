"""Lowers a Program for a GPU. The entry runs on the CPU, and asks Python for memory, launches and library steps.

It takes a table of i64 and a function. The table's first word is the answer to a request, and its second the address of
the device's slots. Then come the inputs: the two words of a scalar, or an address and the dims. The rest receives what
is read back. The function takes the number of a request in REQUESTS, and its integer arguments.
"""

from dataclasses import replace
from typing import Any

from graphlang_runtime import program as p
from graphlang_runtime.cpu import objects
from graphlang_runtime.cpu.entry import Entry
from graphlang_runtime.cpu.native import WORD, on_stack, read
from graphlang_runtime.cuda.device import ANSWER, INPUTS, REQUESTS
from graphlang_runtime.cuda.launches import Splitter
from graphlang_runtime.cuda.placement import SLOT, SLOTS, Placement, Start
from graphlang_runtime.expr import Expr, call, load, select, var


class Lowering(Entry):
    def __init__(self, program: p.Program) -> None:
        # Kernels read a constant from memory, so one that is a scalar comes as a vector.
        passed = len(program.inputs) - program.constants
        constants = [replace(array, shape=array.shape or (var("size"),)) for array in program.inputs[passed:]]
        program = replace(program, inputs=program.inputs[:passed] + constants)
        self.placement = Placement(Splitter(program).code.block, program.outputs)
        super().__init__(replace(program, body=self.placement.body))
        self.table = var("table")
        self.results = INPUTS + sum(1 + len(array.shape) if array.shape else 2 for array in program.inputs)
        self.steps: list[Any] = []  # name, options, and the dtype and rank of the result and of each operand
        self.entry = self.function()

    def read_inputs(self) -> None:
        code, position = self.code, INPUTS
        code.set(self.table, read(read(self.args) + objects.DATA))
        code.set(SLOTS, read(self.table, ANSWER + 1))
        for array in self.program.inputs:
            code.set(array.buffer, read(self.table, position) if array.shape else self.table + position * WORD)
            for axis, size in enumerate(array.shape):
                code.set(size, read(self.table, position + 1 + axis))
            position += 1 + len(array.shape) if array.shape else 2

    def request(self, name: str, *numbers: Expr | int) -> Expr:
        """Holding the GIL. Gives 0 if Python raised."""
        asked = on_stack(self.code, [REQUESTS.index(name), *numbers])
        return self.code.run("graphlang_apply_to_ints", read(self.args, 1), asked, 1 + len(numbers))

    def ask(self, name: str, *numbers: Expr | int) -> None:
        code = self.code
        self.take_gil()
        answered = self.request(name, *numbers)
        with code.when(answered.eq(0)):
            self.leave(-1)

    def outputs(self) -> Expr:
        numbers = [number for array in self.program.outputs for number in (array.buffer, *array.shape)]
        result = self.code.let("result", 0)
        with self.code.when(self.request("finish", *numbers).ne(0)):
            self.code.set(result, call("PyLong_FromLongLong", 0))
        return result

    def reserve(self, slot: Expr, size: Expr) -> Expr:
        size = self.code.let("size", select(read(slot, 1) >= 0, size + (size >> 1), size))  # it may grow again
        self.release(slot)
        self.ask("allocate", size)
        self.code.store(slot, 0, read(self.table, ANSWER))
        self.code.store(slot, 1, size)
        return read(slot)

    def release(self, slot: Expr) -> None:
        with self.code.when(read(slot, 1) >= 0):
            self.ask("release", read(slot))
            self.code.store(slot, 1, -1)

    def clean_up(self) -> None:
        """Python holds the memory, and drops it with the call."""

    def other(self, statement: p.Statement) -> None:
        match statement:
            case Start(function, teams, team, arguments, results):
                with self.code.when(teams > 0):
                    self.ask("launch", function, teams, team, len(results), *arguments)
                for k, variable in enumerate(results):
                    self.code.set(variable, load(variable.dtype, self.table + self.results * WORD + k * SLOT))
            case p.Step(name, options, result, operands):
                arrays = [result, *(view.array for view in operands)]
                self.steps.append((name, options, [(array.dtype, len(array.shape)) for array in arrays]))
                numbers = [
                    n for view in operands for n in (view.array.buffer, view.offset, *view.array.shape, *view.strides)
                ]
                self.ask("step", len(self.steps) - 1, result.buffer, *result.shape, *numbers)
            case _:
                self.code.add(statement)
