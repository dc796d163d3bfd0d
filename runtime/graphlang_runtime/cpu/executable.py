"""A Program as machine code: made once, stored as plain data, and loaded as a Python builtin."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from graphlang_runtime import steps
from graphlang_runtime.cpu import machine, support
from graphlang_runtime.dtypes import DType

if TYPE_CHECKING:
    from graphlang_runtime.program import Program

METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Executable(NamedTuple):
    code: bytes
    entry: str
    objects: list[Any]

    def load(self, constants: Sequence[NDArray[Any]], fail: Callable[..., NoReturn]) -> Callable[..., Any]:
        """The program as a function of its inputs. A failure calls `fail(number, *values)`."""
        library = machine.link(self.code, support.symbols(), [self.entry])
        definition = _MethodDefinition(b"run", library[self.entry], METH_FASTCALL, None)
        objects = [
            item.numpy if isinstance(item, DType) else functools.partial(steps.run, np, *item) for item in self.objects
        ]
        bound = (fail, *constants, *objects, library, definition)  # the last two only to keep them alive
        function: Callable[..., Any] = _new_builtin(ctypes.addressof(definition), bound, None)
        return function


def build(program: Program) -> Executable:
    from graphlang_runtime.cpu.host import ENTRY, Lowering

    lowering = Lowering(program)
    return Executable(machine.object_code(lowering.functions), ENTRY, lowering.objects)


def listing(program: Program, form: str) -> str:
    """The program as `llvm` or `asm` text."""
    from graphlang_runtime.cpu.host import Lowering

    functions = Lowering(program).functions
    return machine.assembly(functions) if form == "asm" else str(machine.optimised(functions))
