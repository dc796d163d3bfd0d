"""Loads the native code that all programs share, once in a process."""

import ctypes
import functools
import os
import re
import threading
from typing import Any

import numpy as np

from graphlang_runtime import cache
from graphlang_runtime.cpu import machine

# Positions in NumPy's C API table, which are fixed within NumPy 2.
NUMPY_API = {
    "PyArray_Type": 2,
    "PyGenericArrType_Type": 10,
    "PyArray_Size": 59,
    "PyArray_FromScalar": 61,
    "PyArray_NewCopy": 85,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
}
GET_ARRAY_FUNCTIONS, QUICKSORT = 365, 33  # likewise, and the position in a dtype's PyArray_ArrFuncs
SORTED = {"i32": np.int32, "i64": np.int64, "u64": np.uint64}
MAX_THREADS = 256
TILE_NAMES = rb"graphlang_(?:multiply|dot|transpose|step_[a-z_]+)_(?:[fiu][0-9]+|bool)(?=\0)"

_lock = threading.Lock()


def _hold_locks() -> None:
    """A child has only the thread that forked, so no other may be inside LLVM then."""
    _lock.acquire()
    machine.llvm_lock.acquire()


def _release_locks() -> None:
    machine.llvm_lock.release()
    _lock.release()


os.register_at_fork(before=_hold_locks, after_in_parent=_release_locks, after_in_child=_release_locks)


def _words(path: str) -> list[str]:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).split()
    except OSError:
        return []


def cpu_quota(root: str = "") -> int:
    """The cores' worth of time that the process's control group and those above it allow, rounded up."""
    cores = MAX_THREADS
    for line in _words(f"{root}/proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # versions 1 and 2
        names = group.rstrip("/").split("/")
        for depth in range(len(names)):
            folder = f"{root}/sys/fs/cgroup/{controllers}{'/'.join(names[: depth + 1])}"
            match [word for name in files for word in _words(f"{folder}/{name}")]:
                case [quota, period] if quota.isdecimal():
                    cores = min(cores, -(-int(quota) // int(period)))
    return cores


def thread_count() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("GRAPHLANG_THREADS", "")
    return max(1, min(available, cpu_quota(), int(limit) if limit.isdecimal() else available))


def symbols() -> dict[str, int]:
    """The addresses that a program is linked against."""
    with _lock:
        return _load()


def tile_symbols(code: bytes) -> dict[str, int]:
    """Those of `tiles` and `routines` that the object code calls. Each is compiled when it is first needed."""
    with _lock:
        return {name: _load_tile(name) for name in map(bytes.decode, set(re.findall(TILE_NAMES, code)))}


@functools.cache
def _load_tile(name: str) -> int:
    def compile() -> bytes:
        from graphlang_runtime.cpu import routines, tiles

        return machine.object_code(routines.functions(name) if "_step_" in name else [tiles.function(name)])

    library = machine.link(cache.remember(cache.key(name, machine.identity()), compile), _load(), [name])
    _keep(library)
    return int(library[name])


def _keep(library: Any, *state: object) -> None:
    """Workers and the memory of results outlive the interpreter's clean-up, so their code and state must too."""
    library.detach()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, state)))


def _compile() -> tuple[bytes, list[str], dict[str, int]]:
    from graphlang_runtime.cpu import memory, objects, threads

    functions = memory.FUNCTIONS + threads.FUNCTIONS + objects.FUNCTIONS
    states = {state.name: state.size for state in (memory.STATE, threads.STATE)}
    return machine.object_code(functions), [function.name for function in functions], states


@functools.cache
def _load() -> dict[str, int]:
    code, names, sizes = cache.remember(cache.key("support", machine.identity()), _compile)
    states = {name: np.zeros(size // 8, np.int64) for name, size in sizes.items()}

    def reset() -> None:  # a forked child has none of the workers, and a lock may have been held
        for state in states.values():
            state[:] = 0
        states["graphlang_thread_state"][0] = thread_count()

    reset()
    os.register_at_fork(after_in_child=reset)
    imports = _numpy_api() | {name: state.ctypes.data for name, state in states.items()}
    libc, scratch_key = ctypes.CDLL(None), ctypes.c_size_t()
    libc.pthread_key_create(ctypes.byref(scratch_key), libc.free)
    imports["graphlang_scratch_key"] = ctypes.addressof(scratch_key)
    library = machine.link(code, imports, names)
    _keep(library, states, scratch_key)
    return imports | {name: library[name] for name in names}


def _numpy_api() -> dict[str, int]:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    functions_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object)(table[GET_ARRAY_FUNCTIONS])
    sorts = {f"numpy_sort_{name}": functions_of(np.dtype(kind))[QUICKSORT] for name, kind in SORTED.items()}
    return sorts | {name: table[position] for name, position in NUMPY_API.items()}
