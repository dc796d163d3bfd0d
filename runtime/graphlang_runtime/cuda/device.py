"""An NVIDIA GPU as a Device. CuPy supplies its memory pool, the current stream, module loading, cuBLAS and sorting."""

from __future__ import annotations

import contextlib
import functools
import itertools
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from graphlang_runtime import steps
from graphlang_runtime.cpu import device as cpu
from graphlang_runtime.cpu import machine
from graphlang_runtime.device import Array, DeviceError
from graphlang_runtime.dtypes import DType

if TYPE_CHECKING:
    from graphlang_runtime.program import Program

REQUESTS = ("allocate", "release", "launch", "step", "finish")
ANSWER, INPUTS = 0, 2  # places in the table; see host.py
THREADS = 256  # in a block of several teams
MAX_BLOCKS = 1 << 20  # teams loop over the tasks that are left
PARAMETERS = 500  # a kernel may have 4 KiB of them, so the rest wait in memory
DLPACK_GPU = (2, 13)  # kDLCUDA and kDLCUDAManaged
INSTALL = "install graphlang with the extra [cuda], or [cuda13] for CUDA 13"


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"the cuda device needs CuPy; {INSTALL} ({error.__cause__ or error})") from None
    return cupy


@contextlib.contextmanager
def _memory_for(purpose: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise DeviceError(f"there is not enough GPU memory for {purpose}: {error}") from None


def identity() -> str:
    cupy = _cupy()
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"the cuda device needs an NVIDIA GPU and its driver, and CuPy finds none ({error})"
        ) from None
    return f"cuda {machine.identity()}"


FUSED_STEPS: frozenset[str] = frozenset()


class Executable(NamedTuple):
    code: bytes
    entry: str
    ptx: str
    kernels: list[str]
    steps: list[Any]
    outputs: list[tuple[DType, int]]
    donated: list[int]
    slots: int
    read_back: int  # the most slots that one launch gives the host


def build(program: Program) -> Executable:
    from graphlang_runtime.cuda import ptx
    from graphlang_runtime.cuda.host import Lowering

    lowering = Lowering(program)
    placement = lowering.placement
    return Executable(
        machine.object_code([lowering.entry]),
        lowering.entry.name,
        ptx.compile_ptx(placement.functions),
        [function.name for function in placement.functions],
        lowering.steps,
        [(array.dtype, len(array.shape)) for array in program.outputs],
        program.donated,
        placement.first_resident + len(placement.resident),
        placement.first_resident,
    )


def listing(program: Program, form: str) -> str:
    from graphlang_runtime.cuda.host import Lowering
    from graphlang_runtime.cuda.ptx import compile_ptx

    return compile_ptx(Lowering(program).placement.functions)


def adopt(value: Any) -> Array | None:
    cupy = _cupy()
    if isinstance(value, cupy.ndarray):
        return value
    on_gpu = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in DLPACK_GPU
    return cupy.from_dlpack(value) if on_gpu else None


def place(array: Array, dtype: Any) -> Array:
    """A scalar goes to the host, which passes it on in a kernel's parameters."""
    cupy = _cupy()
    if isinstance(array, np.ndarray) or not array.ndim:
        array = cpu.place(array if isinstance(array, np.ndarray) else array.get(), dtype)
    if not array.ndim:
        return array
    with _memory_for("an input"):
        result = cupy.asarray(array, dtype, order="C")
        return result.copy() if result.data.ptr % dtype.itemsize else result


def fetch(array: Array) -> Array:
    return array.get()


def _overlap(a: Array, b: Array) -> bool:
    """CuPy's own test overlooks two DLPack views of one tensor."""
    return bool(a.ndim and b.ndim and -a.nbytes < a.data.ptr - b.data.ptr < b.nbytes)


class Loaded:
    """A program on the GPU that was current when it was loaded."""

    def __init__(self, executable: Executable, constants: Sequence[Array], fail: Callable[..., NoReturn]) -> None:
        self.cupy, self.executable = _cupy(), executable
        self.constants = [array if array.ndim else place(array.reshape(1), array.dtype) for array in constants]
        self.cupy.cuda.get_current_stream().synchronize()  # a call on another stream would not wait for the uploads
        self.gpu = self.cupy.cuda.runtime.getDevice()
        self.entry = cpu.builtin(executable.code, executable.entry, [fail])
        # CuPy reads the file when it first needs it, and remembers modules by their path.
        path = Path(tempfile.mkdtemp(prefix="graphlang-"), "kernels.ptx")
        weakref.finalize(self, shutil.rmtree, path.parent, ignore_errors=True)
        path.write_text(executable.ptx)
        self.module = self.cupy.RawModule(path=str(path))
        try:
            self.kernels = [self.module.get_function(name) for name in executable.kernels]
        except RuntimeError as error:
            raise DeviceError(
                f"GPU {self.gpu} cannot load the kernels, which need compute capability 7.5 or later ({error})"
            ) from None

    def __call__(self, *inputs: Array) -> Any:
        gpus = {self.cupy.cuda.runtime.getDevice(), *(array.device.id for array in inputs if array.ndim)}
        if gpus != {self.gpu}:
            raise DeviceError(
                f"this function was compiled on GPU {self.gpu}, which must be current and hold its inputs"
            )
        with _memory_for("this call"):
            arrays = [*inputs, *self.constants]
            for k in self.executable.donated:
                if any(_overlap(arrays[k], other) for other in arrays[:k] + arrays[k + 1 :]):
                    arrays[k] = arrays[k].copy()
            call = _Call(self, arrays)
            self.entry(call.table, call.serve)
        return call.outputs[0] if len(call.outputs) == 1 else tuple(call.outputs)


load = Loaded


def shortcut(run: Callable[..., Any], names: Sequence[str], convert_and_run: Callable[..., Any]) -> Callable[..., Any]:
    return convert_and_run


class _Call:
    """One run: its memory, and the answers to the host code's requests. All work goes to the current stream."""

    def __init__(self, program: Loaded, inputs: list[Array]) -> None:
        self.program, self.cupy = program, program.cupy
        self.memory = {array.data.ptr: array.data for array in inputs if array.ndim}
        self.slots = self.cupy.empty(2 * program.executable.slots, np.int64)
        words = [0, self.slots.data.ptr]
        for array in inputs:
            words += (
                [array.data.ptr, *array.shape]
                if array.ndim
                else np.frombuffer(array.tobytes().ljust(16), np.int64).tolist()
            )
        self.results = len(words)
        self.table = np.array(words + [0] * (2 * program.executable.read_back), np.int64)
        self.outputs: list[Array] = []

    def serve(self, request: int, *numbers: int) -> None:
        getattr(self, REQUESTS[request])(*numbers)

    def allocate(self, size: int) -> None:
        try:
            pointer = self.cupy.cuda.alloc(max(size, 1))
        except MemoryError:
            self.table[ANSWER] = 0
        else:
            self.memory[pointer.ptr] = pointer
            self.table[ANSWER] = pointer.ptr

    def release(self, address: int) -> None:
        del self.memory[address]  # the pool gives it out again only to later work on this stream

    def launch(self, kernel: int, teams: int, team: int, results: int, *arguments: int) -> None:
        rows = min(THREADS // team, teams) if team <= 32 else 1
        blocks = min(-(-teams // rows), MAX_BLOCKS)
        if len(arguments) > PARAMETERS:
            rest = self.cupy.asarray(np.array(arguments[PARAMETERS:], np.int64))
            arguments = (*arguments[:PARAMETERS], rest.data.ptr)
        self.program.kernels[kernel]((blocks,), (team, rows), tuple(map(np.int64, arguments)))
        if results:
            self.table[self.results : self.results + 2 * results] = self.slots[: 2 * results].get()

    def array(self, numbers: Iterator[int], dtype: DType, rank: int, is_view: bool = False) -> Array:
        address, offset = next(numbers), next(numbers) if is_view else 0
        shape = tuple(itertools.islice(numbers, rank))
        strides = tuple(stride * dtype.size for stride in itertools.islice(numbers, rank)) if is_view else None
        if 0 in shape:
            return self.cupy.empty(shape, dtype.numpy)
        return self.cupy.ndarray(shape, dtype.numpy, self.memory[address] + offset * dtype.size, strides)

    def step(self, number: int, *numbers: int) -> None:
        name, options, types = self.program.executable.steps[number]
        take = functools.partial(self.array, iter(numbers))
        steps.run(self.cupy, name, options, *(take(dtype, rank, k > 0) for k, (dtype, rank) in enumerate(types)))

    def finish(self, *numbers: int) -> None:
        self.outputs = list(
            itertools.starmap(functools.partial(self.array, iter(numbers)), self.program.executable.outputs)
        )
