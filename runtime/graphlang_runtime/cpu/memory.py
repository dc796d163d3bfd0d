"""Buffers. Fresh pages cost several times as much to fill as used ones, so large blocks are kept for reuse.

A buffer is aligned to a cache line. The two words before it hold its capacity and the address that malloc gave.
"""

import mmap

from graphlang_runtime.cpu.native import CACHE_LINE, WORD, Globals, locked, native, read
from graphlang_runtime.expr import Expr, select, symbol
from graphlang_runtime.program import Code

POOLED_FROM = 64 << 10  # malloc itself recycles smaller blocks
POOL_BLOCKS = 32
POOL_BYTES = 1 << 30
HUGE_PAGE = 2 << 20
SCRATCH_BYTES = 1 << 20
CAPACITY, ORIGIN = -1, -2

STATE = Globals("graphlang_memory_state")
LOCK, COUNT, HELD = STATE.field(), STATE.field(), STATE.field()
BLOCKS = STATE.field(POOL_BLOCKS + 1)  # oldest first


def _remove(code: Code, position: Expr | int) -> Expr:
    block = code.let("block", read(BLOCKS, position))
    code.store(COUNT, 0, read(COUNT) - 1)
    code.store(HELD, 0, read(HELD) - read(block, CAPACITY))
    with code.count("later", read(COUNT) - position) as later:
        code.store(BLOCKS, later + position, read(BLOCKS, later + position + 1))
    return block


def allocate(code: Code, size: Expr) -> None:
    """Gives a buffer of at least `size` bytes, or 0."""
    with code.when(size >= POOLED_FROM):
        found, position = code.let("found", 0), code.let("position", -1)
        with locked(code, LOCK):
            with code.count("candidate", read(COUNT)) as candidate:
                capacity = read(read(BLOCKS, candidate), CAPACITY)
                with code.when((capacity >= size) & (capacity - size <= size >> 1)):
                    code.set(position, candidate)
            with code.when(position >= 0):
                code.set(found, _remove(code, position))
        with code.when(found.ne(0)):
            code.give(found)
    alignment = code.let("alignment", select(size >= 2 * HUGE_PAGE, HUGE_PAGE, CACHE_LINE))
    origin = code.run("malloc", size + alignment + 2 * WORD)
    with code.when(origin.eq(0)):
        code.give(0)
    buffer = code.let("buffer", (origin + 2 * WORD + alignment - 1) & -alignment)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with code.when(alignment.eq(HUGE_PAGE)):
            code.run("madvise", buffer, size, mmap.MADV_HUGEPAGE)
    code.store(buffer, CAPACITY, size)
    code.store(buffer, ORIGIN, origin)
    code.give(buffer)


def release(code: Code, buffer: Expr) -> None:
    capacity = code.let("capacity", read(buffer, CAPACITY))
    with code.when((capacity < POOLED_FROM) | (capacity > POOL_BYTES)):
        code.run("free", read(buffer, ORIGIN))
        code.give()
    with locked(code, LOCK):
        code.store(BLOCKS, read(COUNT), buffer)
        code.store(COUNT, 0, read(COUNT) + 1)
        code.store(HELD, 0, read(HELD) + capacity)
        with code.repeat((read(COUNT) > POOL_BLOCKS) | (read(HELD) > POOL_BYTES)):
            code.run("free", read(_remove(code, 0), ORIGIN))


def reserve(code: Code, slot: Expr, size: Expr) -> None:
    """Gives a slot (address, capacity) at least `size` bytes, or 0 on failure. Borrowed memory has capacity -1."""
    with code.when(size > read(slot, 1)):
        growing = code.let("growing", read(slot, 1) >= 0)
        code.run("graphlang_vacate", slot)
        buffer = code.run("graphlang_allocate", select(growing, size + (size >> 1), size))
        with code.when(buffer.eq(0)):
            code.give(0)
        code.store(slot, 0, buffer)
        code.store(slot, 1, read(buffer, CAPACITY))
    code.give(read(slot))


def vacate(code: Code, slot: Expr) -> None:
    with code.when(read(slot, 1) >= 0):
        code.run("graphlang_release", read(slot))
    code.store(slot, 1, -1)


def scratch(code: Code) -> None:
    """Gives this thread's working memory for tasks, or 0. A thread's stack may be too small to serve."""
    key = read(symbol("graphlang_scratch_key"))
    origin = code.run("pthread_getspecific", key)
    with code.when(origin.eq(0)):
        code.set(origin, code.run("malloc", SCRATCH_BYTES + CACHE_LINE))
        code.run("pthread_setspecific", key, origin)
    code.give((origin + CACHE_LINE - 1) & -CACHE_LINE)


FUNCTIONS = [native(function) for function in (allocate, release, reserve, vacate, scratch)]
