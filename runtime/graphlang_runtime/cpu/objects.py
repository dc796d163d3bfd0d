"""Native functions that read and make Python objects, so that a call passes through no Python code.

They hold the GIL unless they say otherwise.
"""

from graphlang_runtime.cpu.native import WORD, native, read
from graphlang_runtime.dtypes import BOOL, F32, F64, I32, MAX_DIM
from graphlang_runtime.expr import Expr, call, const, load, select, stack, symbol, when
from graphlang_runtime.program import Code

# NumPy 2's array object, as offsets after Python's object header.
HEADER = object.__basicsize__
TYPE = HEADER - WORD
DATA, RANK, SHAPE, STRIDES, DESCRIPTOR, FLAGS = (HEADER + WORD * field for field in (0, 1, 2, 3, 5, 6))
CONTIGUOUS_AND_ALIGNED = 0x101
WRITEABLE = 0x400
F32_MAX = 3.4028234663852886e38
TUPLE_LENGTH, TUPLE_ITEMS = HEADER, tuple.__basicsize__
MOST_COPIED = 1 << 16  # elements; a larger strided input may be better read where it is


def read_array(code: Code, value: Expr, descriptor: Expr, rank: Expr) -> None:
    """Gives the address of the elements if `value` can be used as it is, and otherwise 0."""
    with code.when(read(value + TYPE).eq(symbol("PyArray_Type"))):
        fits = read(value + DESCRIPTOR).eq(descriptor) & load(I32, value + RANK).eq(rank.to(I32))
        with code.when(fits & (load(I32, value + FLAGS) & CONTIGUOUS_AND_ALIGNED).eq(CONTIGUOUS_AND_ALIGNED)):
            with code.count("axis", rank) as axis, code.when(read(read(value + SHAPE), axis) > MAX_DIM):
                code.give(0)  # only an empty array can be this long
            code.give(read(value + DATA))


def read_int(code: Code, value: Expr, type_: Expr, low: Expr, high: Expr, cell: Expr) -> None:
    """Puts a Python int or bool that is in range into `cell` and gives that address, or gives 0."""
    with code.when(read(value + TYPE).eq(type_)):
        overflow = stack(1)
        number = code.run("PyLong_AsLongLongAndOverflow", value, overflow)
        with code.when(load(I32, overflow).eq(0) & (number >= low) & (number <= high)):
            code.store(cell, 0, number)
            code.give(cell)


def read_float(code: Code, value: Expr, size: Expr, cell: Expr) -> None:
    with code.when(read(value + TYPE).eq(symbol("PyFloat_Type"))):
        number = code.let("number", call("PyFloat_AsDouble", value, returns=F64))
        code.store(cell, 0, number)
        with code.when(size.eq(F32.size)):
            code.store(cell, 0, number.to(F32))
            with code.when((number > F32_MAX) | (number < -F32_MAX)):
                code.give(0)
        code.give(cell)


def tidied(code: Code, value: Expr) -> None:
    """Gives a new reference: to a contiguous array for a small strided one or a NumPy scalar, or else to `value`."""
    made = code.let("made", 0)
    with code.when(read(value + TYPE).eq(symbol("PyArray_Type"))):
        strided = (load(I32, value + FLAGS) & CONTIGUOUS_AND_ALIGNED).ne(CONTIGUOUS_AND_ALIGNED)
        with code.when(strided), code.when(call("PyArray_Size", value) < MOST_COPIED):
            code.set(made, call("PyArray_NewCopy", value, 0))
    with code.when(call("PyType_IsSubtype", read(value + TYPE), symbol("PyGenericArrType_Type"), returns=I32).ne(0)):
        code.set(made, call("PyArray_FromScalar", value, 0))
    with code.when(made.ne(0)):
        code.give(made)
    code.run("PyErr_Clear")  # Python's own converting says better what is wrong
    code.run("Py_IncRef", value)
    code.give(value)


def adapt(code: Code, self_: Expr, args: Expr, count: Expr, keywords: Expr) -> None:
    """A builtin, whose `self` has the positions of parameters by name, its definition, and a function.

    It calls that with the arguments tidied and in order, or as they are if they do not fit.
    """
    positions, then = read(self_ + TUPLE_ITEMS), read(self_ + TUPLE_ITEMS, 2)
    wanted = code.run("PyDict_Size", positions)
    fits = code.let("fits", wanted.eq(count + when(keywords.eq(0), const(0), read(keywords + TUPLE_LENGTH))))
    ordered = code.run("PyTuple_New", wanted)
    with code.count("k", wanted) as k, code.when(fits & ordered.ne(0)):
        place = code.let("place", k)
        with code.when(k >= count):
            found = code.run("PyDict_GetItem", positions, read(keywords + TUPLE_ITEMS, k - count))
            code.set(place, when(found.eq(0), const(-1), call("PyLong_AsSsize_t", found)))
            code.set(fits, when(place < 0, const(False, BOOL), read(ordered + TUPLE_ITEMS, place).eq(0)))
        with code.when(fits):
            code.store(ordered + TUPLE_ITEMS, place, code.run("graphlang_tidied", read(args, k)))
    with code.when(ordered.ne(0)):
        given = select(fits, ordered + TUPLE_ITEMS, args), select(fits, wanted, count), select(fits, 0, keywords)
        result = code.run("PyObject_Vectorcall", then, *given)
        code.run("Py_DecRef", ordered)
        code.give(result)


def view(code: Code, descriptor: Expr, rank: Expr, shape: Expr, strides: Expr, data: Expr) -> None:
    """Gives a new array over memory that it does not own. With `strides` 0, it is contiguous."""
    code.run("Py_IncRef", descriptor)
    code.give(
        call("PyArray_NewFromDescr", symbol("PyArray_Type"), descriptor, rank, shape, strides, data, WRITEABLE, 0)
    )


def drop_capsule(code: Code, capsule: Expr) -> None:
    code.run("graphlang_release", call("PyCapsule_GetPointer", capsule, 0))


def hand_over(code: Code, descriptor: Expr, rank: Expr, shape: Expr, strides: Expr, slot: Expr, lender: Expr) -> None:
    """Gives an array that takes the slot's buffer. The buffer is recycled when its last view is gone.

    A borrowed buffer belongs to the array `lender`.
    """
    array = code.run("graphlang_view", descriptor, rank, shape, strides, read(slot))
    with code.when(array.eq(0)):
        code.give(0)
    owner = code.let("owner", lender)
    with code.when(read(slot, 1) >= 0):
        code.set(owner, call("PyCapsule_New", read(slot), 0, symbol("graphlang_drop_capsule")))
        with code.when(owner.eq(0)):
            code.run("Py_DecRef", array)
            code.give(0)
        code.store(slot, 1, -1)
    with code.otherwise():
        code.run("Py_IncRef", owner)
    code.run("PyArray_SetBaseObject", array, owner)
    code.give(array)


def pack(code: Code, items: Expr, count: Expr) -> None:
    """Gives a tuple that takes over the references in `items`, or 0 if one of them is 0."""
    result = code.run("PyTuple_New", count)
    complete = code.let("complete", result.ne(0))
    with code.count("k", count) as k:
        code.set(complete, complete & read(items, k).ne(0))
        with code.when(result.ne(0)):
            code.store(result + TUPLE_ITEMS, k, read(items, k))
    with code.when(complete):
        code.give(result)
    code.run("Py_DecRef", result)


def apply(code: Code, function: Expr, items: Expr, count: Expr) -> None:
    """Calls `function` on the references in `items` and drops them. Gives 0 if it raised."""
    args = code.run("graphlang_pack", items, count)
    with code.when(args.ne(0)):
        result = code.run("PyObject_CallObject", function, args)
        code.run("Py_DecRef", args)
        code.run("Py_DecRef", result)
        code.give(result)


def apply_to_ints(code: Code, function: Expr, numbers: Expr, count: Expr) -> None:
    with code.count("k", count) as k:
        code.store(numbers, k, call("PyLong_FromLongLong", read(numbers, k)))
    code.give(call("graphlang_apply", function, numbers, count))


def interrupted(code: Code, thread: Expr) -> None:
    """Called without the GIL. Runs signal handlers, and gives 1 if one raised."""
    code.run("PyEval_RestoreThread", thread)
    raised = code.let("raised", call("PyErr_CheckSignals", returns=I32).ne(0))
    code.run("PyEval_SaveThread")
    with code.when(raised):
        code.give(1)


FUNCTIONS = [
    native(function)
    for function in (
        read_array,
        read_int,
        read_float,
        tidied,
        adapt,
        view,
        drop_capsule,
        hand_over,
        pack,
        apply,
        apply_to_ints,
        interrupted,
    )
]
