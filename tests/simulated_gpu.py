"""A stand-in for CuPy and a GPU, so that all of the cuda device but the PTX itself can run anywhere.

Device functions are compiled for the CPU in one of two ways. Normally the schedule runs as plain loops, lane after
lane. With `threads`, the GPU's own emitter is used, and a Python thread plays each GPU thread, with real barriers and
shuffles. Device addresses have a high bit set that only device code clears, so host code cannot read through one.
Every load and store must fall inside a buffer that was passed to its launch.
"""

import contextlib
import ctypes
import functools
import re
import threading
import types
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

import graphlang as gl
from graphlang_runtime.cpu import machine
from graphlang_runtime.cpu.native import read
from graphlang_runtime.cuda import device, ptx
from graphlang_runtime.cuda.emitter import ThreadEmitter
from graphlang_runtime.expr import symbol, var
from graphlang_runtime.llvm.emitter import Emitter, emit_module, word
from graphlang_runtime.llvm.operations import WORD, Builder
from graphlang_runtime.program import Code, Function

DEVICE_BIT = 1 << 60
events = Counter()  # allocations, launches, uploads, downloads and waits
buffers = weakref.WeakValueDictionary()  # the largest live array at each device address


class MemoryPointer:
    def __init__(self, owner, address):
        self.owner, self.ptr = owner, address | DEVICE_BIT if owner.size else 0

    def __add__(self, offset):
        return MemoryPointer(self.owner, self.ptr + offset)


def start_of(array):
    pointer = MemoryPointer(array, array.ctypes.data)
    if buffers.get(pointer.ptr, array).nbytes <= array.nbytes:
        buffers[pointer.ptr] = array
    return pointer


def alloc(size):
    if size > 1 << 32:
        raise MemoryError
    events["allocation"] += 1
    return start_of(np.full(size, 0xA5, np.uint8))  # filled, so that reading what was never written shows


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    device = types.SimpleNamespace(id=0)

    def __init__(self, shape, dtype, memptr, strides):
        bytes_ = {
            "data": (memptr.ptr & ~DEVICE_BIT, False),
            "shape": shape,
            "strides": strides,
            "typestr": f"V{dtype.itemsize}",
        }
        self.host = np.asarray(types.SimpleNamespace(__array_interface__=bytes_, owner=memptr)).view(dtype)

    @property
    def data(self):
        return start_of(self.host)

    def get(self):
        events["download"] += 1
        return self.host.copy()

    def __array__(self, *args, **options):
        raise TypeError("an array on the device is not converted implicitly")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return on_device(getattr(ufunc, method))(*args, **options)

    def __array_function__(self, function, _, args, options):
        if function is np.may_share_memory:  # CuPy misses some overlaps
            return False
        return on_device(function)(*args, **options)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.host, name)
        return on_device(value) if callable(value) else value

    def __getitem__(self, index):
        return on_device(self.host.__getitem__)(index)

    def __setitem__(self, index, value):
        self.host[index] = getattr(value, "host", value)


def on_device(function):
    def unwrap(value):
        return value.host if isinstance(value, ndarray) else value

    def call(*args, **options):
        result = function(*map(unwrap, args), **{name: unwrap(value) for name, value in options.items()})
        if not isinstance(result, np.ndarray):
            return result
        array = object.__new__(ndarray)
        array.host = result
        return array

    return call


def asarray(array, dtype=None, order=None):
    events["upload"] += isinstance(array, np.ndarray)
    return on_device(np.array if isinstance(array, np.ndarray) else np.asarray)(array, dtype, order=order)


class DeviceBuilder(Builder):
    def element_pointer(self, address, index, dtype):
        if "checked" not in self.module.globals:
            define_checked(self.module)
        size = word(dtype.size)
        place = self.call(self.module.globals["checked"], [self.add(address, self.mul(index, size)), size])
        return self.inttoptr(place, self.memory)


STRAYS, SPARE, RANGES = 0, 2, 4  # places in `bounds`; the ranges are pairs (start, end), up to an end of 0
bounds, launching = np.zeros(2048, np.int64), threading.Lock()


def define_checked(module):
    """From a device address and a size to the host's address, or to a spare place if it is in none of the ranges."""
    code, table, place, size = Code(), symbol("gpu.bounds"), var("place"), var("size")
    k = code.let("k", RANGES)
    with code.repeat(read(table, k + 1).ne(0)):
        with code.when((read(table, k) <= place) & (place <= read(table, k + 1) - size)):
            code.give(place ^ DEVICE_BIT)
        code.set(k, k + 2)
    code.store(table, STRAYS, 1)
    code.give(table + 8 * SPARE)
    target = ir.Function(module, ir.FunctionType(WORD, [WORD, WORD]), "checked")
    target.linkage = "internal"
    Emitter(target).function(Function("checked", [place, size], code.block))


def for_the_cpu(functions, threads):
    def emitter(target):
        made = (ThreadEmitter if threads else Emitter)(target)
        made.builder.__class__, made.library_prefix = DeviceBuilder, ""
        return made

    text = str(emit_module(functions, emitter, ir.VoidType()))
    text = re.sub(r"ptx_kernel|addrspace\(\d\)", "", text).replace("llvm.nvvm.", "gpu.")
    return machine._target().emit_object(machine.parse(text, machine._target(), llvm.create_context())).hex()


current = threading.local()


def shuffle(partner, mask, value, operand, _):
    warp, lane = divmod(current.index, 32)
    current.exchange[current.index] = value
    current.warps[warp].wait()
    result = current.exchange[warp * 32 + partner(lane, operand)]
    current.warps[warp].wait()
    return result


def callback(function, count):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int] * count)(function)


HARDWARE = {
    **{
        f"gpu.read.ptx.sreg.{name}": callback(functools.partial(lambda name: current.registers[name], name), 0)
        for name in ("tid.x", "tid.y", "ntid.y", "ctaid.x", "nctaid.x")
    },
    "gpu.barrier.cta.sync.aligned.all": callback(lambda _: current.block.wait(), 1),
    "gpu.shfl.sync.bfly.i32": callback(functools.partial(shuffle, lambda lane, operand: lane ^ operand), 4),
    "gpu.shfl.sync.idx.i32": callback(functools.partial(shuffle, lambda lane, operand: operand), 4),
}


def run_block(work, number, blocks, team, rows):
    count = team * rows
    warps = [threading.Barrier(32, timeout=60) for _ in range(0, count, 32)]
    block, exchange = threading.Barrier(count, timeout=60), [0] * count

    def thread(index):
        registers = {
            "tid.x": index % team,
            "tid.y": index // team,
            "ntid.y": rows,
            "ctaid.x": number,
            "nctaid.x": blocks,
        }
        vars(current).update(index=index, registers=registers, warps=warps, block=block, exchange=exchange)
        work()

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(thread, reversed(range(count))))
    assert not any(barrier.broken for barrier in (block, *warps)), "the threads of a block diverged"


class RawModule:
    def __init__(self, threads, *, path):
        self.threads, self.code = threads, bytes.fromhex(Path(path).read_text())
        imports = {name: ctypes.cast(function, ctypes.c_void_p).value for name, function in HARDWARE.items()}
        imports["gpu.bounds"] = bounds.ctypes.data
        names = {name.decode() for name in re.findall(rb"kernel_\d+", self.code)}
        self.library = machine.link(self.code, imports, names) if names else None

    def get_function(self, name):
        def launch(grid, block, args):
            assert 0 < grid[0] < 2**31 and 0 < block[0] * block[1] <= 1024 and all(type(a) is np.int64 for a in args)
            assert len(args) <= 512, "a kernel's parameters must fit in 4 KiB"
            events["launch"] += 1
            function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(args))(self.library[name])
            work = functools.partial(function, *map(int, args))
            words = list(map(int, args))
            words += buffers[words[-1]].tolist() if len(args) > device.PARAMETERS else []
            ranges = [end for a in words if a and a in buffers for end in (a, a + buffers[a].nbytes)]
            with launching:
                bounds[: RANGES + len(ranges) + 2] = [0] * RANGES + ranges + [0, 0]
                for number in range(grid[0]) if self.threads else ():
                    run_block(work, number, grid[0], *block)
                if not self.threads:
                    work()
                assert not bounds[STRAYS], f"{name} reaches outside its buffers"

        return launch


@contextlib.contextmanager
def installed(threads=False):
    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.asarray, cupy.RawModule = ndarray, asarray, functools.partial(RawModule, threads)
    cupy.sort = on_device(lambda x, axis, kind: np.sort(x, axis, "stable"))  # CuPy has no other kind
    cupy.from_dlpack = lambda tensor: tensor.array
    stream = types.SimpleNamespace(synchronize=lambda: events.update(["wait"]))
    runtime = types.SimpleNamespace(getDevice=lambda: 0)
    cupy.cuda = types.SimpleNamespace(alloc=alloc, runtime=runtime, get_current_stream=lambda: stream)
    cupy.__getattr__ = lambda name: on_device(getattr(np, name))
    with (
        mock.patch.object(device, "_cupy", lambda: cupy),
        mock.patch.object(device, "identity", lambda: f"simulated {threads} {machine.identity()}"),
        mock.patch.object(ptx, "compile_ptx", functools.partial(for_the_cpu, threads=threads)),
    ):
        yield cupy


def compile(graph, threads=False, **options):
    """`gl.compile` for the simulated GPU."""
    with installed(threads):
        function = gl.compile(graph, "cuda", **options)

    def call(*args, **named):
        with installed(threads):
            return function(*args, **named)

    return call
