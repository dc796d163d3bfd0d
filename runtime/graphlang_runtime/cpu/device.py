"""The CPU as a Device."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from graphlang_runtime import steps
from graphlang_runtime.cpu import machine, support
from graphlang_runtime.cpu.packing import Packing
from graphlang_runtime.device import Array
from graphlang_runtime.dtypes import DType

if TYPE_CHECKING:
    from graphlang_runtime.program import Program

FASTCALL_WITH_KEYWORDS = 0x82

identity = machine.identity
FUSED_STEPS = frozenset(["matmul", "cumsum"])


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def builtin(code: bytes, entry: str, bound: Sequence[Any]) -> Callable[..., Any]:
    """An entry function in object code as a Python function, whose `self` starts with `bound`."""
    library = machine.link(code, support.symbols() | support.tile_symbols(code), [entry])
    return _bind(*bound, library, _definition(library[entry]), None)


def _definition(address: int) -> _MethodDefinition:
    return _MethodDefinition(b"run", address, FASTCALL_WITH_KEYWORDS, None)


def _bind(*items: Any) -> Callable[..., Any]:
    """The last two are the function's definition and what it passes a call on to."""
    function: Callable[..., Any] = _new_builtin(ctypes.addressof(items[-2]), items, None)
    return function


def shortcut(run: Any, names: Sequence[str], convert_and_run: Callable[..., Any]) -> Callable[..., Any]:
    """The entry tries the arguments as they are, and again once they are adapted. Only then does Python see them."""
    entry, positions = run.__self__[:-1], {name: position for position, name in enumerate(names)}
    adapt = _bind(positions, _definition(support.symbols()["graphlang_adapt"]), _bind(*entry, convert_and_run))
    return _bind(*entry, adapt)


class Executable(NamedTuple):
    code: bytes
    entry: str
    objects: list[Any]


def build(program: Program) -> Executable:
    from graphlang_runtime.cpu.host import Lowering

    lowering = Lowering(program)
    return Executable(machine.object_code(lowering.functions), lowering.functions[-1].name, lowering.objects)


def listing(program: Program, form: str) -> str:
    from graphlang_runtime.cpu.host import Lowering

    functions = Lowering(program).functions
    return machine.assembly(functions) if form == "asm" else str(machine.optimised(functions))


def load(executable: Executable, constants: Sequence[Array], fail: Callable[..., NoReturn]) -> Callable[..., Any]:
    def made(x: Any) -> Any:
        if isinstance(x, DType):
            return x.numpy
        return x[1].apply(constants[x[0]]) if isinstance(x[1], Packing) else functools.partial(steps.run, np, *x)

    return builtin(executable.code, executable.entry, [fail, *constants, *map(made, executable.objects)])


def adopt(value: Any) -> None:
    return None


def place(array: Array, dtype: Any) -> Array:
    """Contiguous, aligned, and with the very dtype object that the entry compares with."""
    result = np.asarray(array, dtype, order="C")
    result = result if result.flags.aligned else result.copy()
    return result if result.dtype is dtype else result.view(dtype)


def fetch(array: Array) -> Array:
    return array
