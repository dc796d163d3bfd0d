"""What a device offers. Each is a module named `device` in a folder of its own."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, cast

if TYPE_CHECKING:
    from graphlang_runtime.program import Program

DEVICES = ("cpu", "cuda")
Array = Any


class DeviceError(Exception):
    """The device, or something that it needs, is not there."""


class Device(Protocol):
    FUSED_STEPS: frozenset[str]  # the library steps that it would rather have as kernels

    def identity(self) -> str:
        """Everything about the machine that compiled code depends on. Raises DeviceError if it cannot run any."""

    def build(self, program: Program) -> Any:
        """The program as machine code, in plain data that can be stored."""

    def listing(self, program: Program, form: str) -> str:
        """The machine code, or a stage on the way to it, as text."""

    def load(self, executable: Any, constants: Sequence[Array], fail: Callable[..., NoReturn]) -> Callable[..., Any]:
        """What `build` made, as a function of arrays that `place` gave. A failure calls `fail(number, *values)`."""

    def shortcut(
        self, run: Callable[..., Any], names: Sequence[str], convert_and_run: Callable[..., Any]
    ) -> Callable[..., Any]:
        """`convert_and_run`, except that arguments which need no converting may go straight to what `load` gave."""

    def adopt(self, value: Any) -> Array | None:
        """`value` as an array of the device's library, if it is in memory of the device's own."""

    def place(self, array: Array, dtype: Any) -> Array:
        """An array from the host or from `adopt`, in the form that compiled code reads; a copy only if need be."""

    def fetch(self, array: Array) -> Array:
        """An output as a NumPy array."""


def find(name: str) -> Device:
    if name not in DEVICES:
        raise DeviceError(f"there is no device '{name}'; the devices are {' and '.join(DEVICES)}")
    return cast(Device, importlib.import_module(f"graphlang_runtime.{name}.device"))
