"""Puts every buffer against a guard page, so that a stray read or write ends the process.

`install` must come before the process loads any compiled code. Fresh memory is poisoned, and released memory is never
readable again.
"""

import atexit
import ctypes
import mmap
import os
import shutil
import tempfile
import weakref

import numpy as np

import graphlang as gl
from graphlang_runtime.cpu import device, memory, packing, support
from graphlang_runtime.cpu.native import native, read
from graphlang_runtime.expr import select

PAGE = mmap.PAGESIZE
PRIVATE, FIXED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, 0x10
POISON = 0xC5  # a large negative index, and a float that no test expects
MAX_BYTES = 1 << 32
TURN = memory.COUNT  # the pool is not in use, so one of its words says which end of a buffer is guarded
LIBC = ctypes.CDLL(None)


def allocate(code, size):
    """The pages are a header, a guard, the data and a guard."""
    with code.when(size > MAX_BYTES):
        code.give(0)
    rounded = code.let("rounded", (size + PAGE - 1) & -PAGE)
    header = code.run("mmap", 0, rounded + 3 * PAGE, 0, PRIVATE, -1, 0)
    data = code.let("data", header + 2 * PAGE)
    code.run("mprotect", header, PAGE, mmap.PROT_READ | mmap.PROT_WRITE)
    code.run("mprotect", data, rounded, mmap.PROT_READ | mmap.PROT_WRITE)
    code.run("memset", data, POISON, rounded)
    code.store(header, 0, rounded + 3 * PAGE)
    code.give(select(read(TURN).eq(0), data + rounded - size, data))


def release(code, buffer):
    header = code.let("header", (buffer & -PAGE) - 2 * PAGE)
    code.run("mmap", header, read(header), 0, PRIVATE | FIXED, -1, 0)


def reserve(code, slot, size):
    """With no room to grow. The slot claims no capacity, so that the next use of it gets a buffer of its own."""
    code.run("graphlang_vacate", slot)
    buffer = code.run("graphlang_allocate", size)
    with code.when(buffer.ne(0)):
        code.store(slot, 0, buffer)
        code.store(slot, 1, 0)
    code.give(buffer)


def turn(code, side):
    code.store(TURN, 0, side)


def _call(name, argument):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(support.symbols()[f"graphlang_{name}"])(argument)


def guard(array, writeable=False):
    """A copy against a guard page, with the same order of axes in memory."""
    address = _call("allocate", array.nbytes)
    owner = (ctypes.c_char * array.nbytes).from_address(address)
    weakref.finalize(owner, _call, "release", address).atexit = False
    copy = np.ndarray(array.shape, array.dtype, owner, order="F" if np.isfortran(array) else "C")
    copy[...] = array
    if not writeable:
        LIBC.mprotect(ctypes.c_size_t(address & -PAGE), ctypes.c_size_t(array.nbytes + address % PAGE), mmap.PROT_READ)
    return copy


def install():
    os.environ["GRAPHLANG_CACHE"] = folder = tempfile.mkdtemp()  # no other process may load this allocator
    atexit.register(shutil.rmtree, folder)
    ours = {function.name: function for function in map(native, (allocate, release, reserve, turn))}
    memory.FUNCTIONS[:] = ({function.name: function for function in memory.FUNCTIONS} | ours).values()
    place, pack = device.place, packing.Packing.apply
    device.place = lambda array, dtype: guard(place(array, dtype), writeable=True)  # constants, and converted inputs
    packing.Packing.apply = lambda self, array: guard(pack(self, array))


def compile(graph, **options):
    """Each call runs twice: with the start of every buffer against its guard, and then with the end."""
    function = gl.compile(graph, **options)

    def call(*inputs):
        for side in (1, 0):
            _call("turn", side)
            result = function(*(guard(np.asarray(x), bool(options.get("donate"))) for x in inputs))
        return result

    return call
