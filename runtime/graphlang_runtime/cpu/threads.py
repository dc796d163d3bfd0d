"""The thread pool.

A launch cuts one loop of a kernel into chunks. The caller claims them from the front and workers from the back, so
a thread tends to meet the data that it had last time, and nobody waits for a worker that has not begun. Idle
workers watch for a moment and then sleep on a lock. A second caller finds the pool taken and runs alone.
"""

from graphlang_runtime.cpu.native import WORD, Globals, native, read
from graphlang_runtime.cpu.support import MAX_THREADS
from graphlang_runtime.dtypes import BOOL
from graphlang_runtime.expr import Expr, atomic, const, select, stack, symbol
from graphlang_runtime.program import Code

PARALLEL_FROM = 48_000  # operations; below this, handing out work costs more than it saves
CHUNK_WORK = 16_000
CHUNKS_PER_THREAD = 8
WATCH_ROUNDS = 400  # of sched_yield, before a worker sleeps

MAX_LOOPS = 64
VECTOR_POINTS = 64  # long chunks are multiples of this, so only the last has a masked tail

STATE = Globals("graphlang_thread_state")
THREADS = STATE.field()  # the first field, which Python sets
STARTED, TAKEN, FINISHED = STATE.field(), STATE.field(), STATE.field()
UNCLAIMED = STATE.field()  # chunks from (low half) up to (high half)
JOB = STATE.field(6)
KERNEL, FRAME, BOX, LOOPS, AXIS, CHUNK = range(6)
WORKERS = STATE.field(2 * MAX_THREADS)  # for each: whether it sleeps, and its lock
HALF = 32


def _pending(range_: Expr) -> Expr:
    return (range_ & (1 << HALF) - 1) < (range_ >> HALF)


def run_chunks(code: Code, from_back: Expr) -> None:
    box = stack(2 * MAX_LOOPS)
    seen = code.let("seen", atomic("load", UNCLAIMED))
    with code.repeat(_pending(seen)):
        wanted = select(from_back.ne(0), seen - (1 << HALF), seen + 1)
        with code.when(atomic("cmpxchg", UNCLAIMED, seen, wanted).eq(seen)):
            # The job cannot end while this chunk is unfinished, so its fields are safe to read.
            chunk = select(from_back.ne(0), wanted >> HALF, seen & (1 << HALF) - 1)
            with code.count("k", read(JOB, LOOPS) * 2) as k:
                code.store(box, k, read(read(JOB, BOX), k))
            place = code.let("place", read(JOB, AXIS) * 2)
            code.store(box, place, chunk * read(JOB, CHUNK))
            code.store(box, place + 1, read(box, place + 1).min((chunk + 1) * read(JOB, CHUNK)))
            code.run(read(JOB, KERNEL), read(JOB, FRAME), box)
            code.let("before", atomic("add", FINISHED, 1))
        code.set(seen, atomic("load", UNCLAIMED))


def worker(code: Code, record: Expr) -> None:
    with code.when(code.run("graphlang_scratch").eq(0)):
        code.give()
    with code.repeat(const(True, BOOL)):
        with code.count("round", WATCH_ROUNDS) as round_:
            with code.when(_pending(atomic("load", UNCLAIMED))):
                code.run("graphlang_run_chunks", 1)
                code.set(round_, 0)
            code.run("sched_yield")
        code.let("before", atomic("xchg", record, 1))
        code.run("PyThread_acquire_lock", read(record, 1), 1)


def _wake(code: Code, count: Expr) -> None:
    with code.count("k", count) as k:
        record = code.let("record", WORKERS + k * (2 * WORD))
        with code.when(k >= read(STARTED)):
            code.store(STARTED, 0, k + 1)
            code.store(record, 1, code.run("PyThread_allocate_lock"))
            code.run("PyThread_acquire_lock", read(record, 1), 1)
            code.run("PyThread_start_new_thread", symbol("graphlang_worker"), record)
        with code.when(atomic("load", record).ne(0)):
            code.let("before", atomic("xchg", record, 0))
            code.run("PyThread_release_lock", read(record, 1))


def launch(code: Code, kernel: Expr, frame: Expr, box: Expr, loops: Expr, splittable: Expr, work: Expr) -> None:
    """Runs `kernel(frame, box)`, where `box` holds 0 and the extent of each loop."""
    wanted = code.let("wanted", (work / CHUNK_WORK).min(read(THREADS) * CHUNKS_PER_THREAD))
    axis = code.let("axis", 0)
    with code.count("k", splittable) as k:
        best = read(box, axis * 2 + 1)
        code.set(axis, select((best < wanted) & (read(box, k * 2 + 1) > best), k, axis))
    extent = code.let("extent", read(box, axis * 2 + 1))
    with code.when((read(THREADS) > 1) & (extent > 1)), code.when(atomic("xchg", TAKEN, 1).eq(0)):
        size = (extent + wanted - 1) / wanted
        chunk = code.let("chunk", select(size > VECTOR_POINTS, (size + VECTOR_POINTS - 1) & -VECTOR_POINTS, size))
        chunks = code.let("chunks", (extent + chunk - 1) / chunk)
        for field, value in {KERNEL: kernel, FRAME: frame, BOX: box, LOOPS: loops, AXIS: axis, CHUNK: chunk}.items():
            code.store(JOB, field, value)
        code.store(FINISHED, 0, 0)
        code.let("before", atomic("xchg", UNCLAIMED, chunks << HALF))
        _wake(code, chunks.min(read(THREADS)) - 1)
        code.run("graphlang_run_chunks", 0)
        with code.repeat(atomic("load", FINISHED) < chunks):
            code.run("sched_yield")
        code.let("before", atomic("xchg", TAKEN, 0))
        code.give()
    code.run(kernel, frame, box)


def thread_count(code: Code) -> None:
    code.give(read(THREADS))


FUNCTIONS = [native(function) for function in (run_chunks, worker, launch, thread_count)]
