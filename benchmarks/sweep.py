"""Every op beside NumPy (SciPy for a few), worst first. A figure is our speed-up, so below 1 we are slower.

"Strided" inputs are every other element of wider arrays, and "transposed" ones are in Fortran's order. "Growth" is the
time on the large inputs over that on a tenth of their rows: 10 is in proportion. A view that NumPy gives is copied.
"""

import argparse
import functools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import graphlang as gl
from sweep_ops import DTYPES, NAMESPACE, TYPES, inputs, uses
from timing import as_tuple, check, heading, median_seconds, row, show, summary

SMALL, TENTH, LARGE = (8, 32), (400, 1000), (4000, 1000)
TOLERANCES = {"f16": 3e-2, "f32": 1e-3, "c64": 1e-3}
THROUGH_COMMAND_LINE = ["x + y", "exp(x)", "transpose(x)", "x[ids]", "sum(x, axis=1)", "sort(x)", "x @ w"]


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


COLUMNS = {
    "large": (LARGE, np.asarray),
    "tenth": (TENTH, np.asarray),
    "small": (SMALL, np.asarray),
    "large strided": (LARGE, strided),
    "large transposed": (LARGE, np.asfortranarray),
    "small strided": (SMALL, strided),
}


def names_in(text):
    return [name for name in TYPES if re.search(rf"\b{name}\b", text)]


def source(text, dtype):
    header = ", ".join(f"{name}: {TYPES[name].format(dtype)}" for name in names_in(text))
    update = re.match(r"(\w+)\[[^]]*\] \+?= ", text)
    body = f"{text}; return {update[1]}" if update else f"return {text}"
    several = re.match(r"(split|nonzero)\(", text)
    return f"graph main({header}) {{ {f'a, b = {text}; return a, b' if several else body} }}"


def on_numpy(text, arrays, shape):
    """The call, whose results are arrays of their own."""
    scope = NAMESPACE | dict(zip("ND", shape))
    call = functools.partial(eval(f"lambda {', '.join(arrays)}: {text}", scope), *arrays.values())
    result = call()
    if not any(np.may_share_memory(part, array) for part in as_tuple(result) for array in arrays.values()):
        return call
    return (lambda: [part.copy() for part in call()]) if isinstance(result, list) else lambda: call().copy()


def measure(ours, theirs, dtype, columns):
    """Our time and NumPy's, in each column."""
    function, times = gl.compile(gl.parse(source(ours, dtype))), {}
    for column in columns:
        shape, lay_out = COLUMNS[column]
        arrays = {name: lay_out(inputs(dtype, *shape)[name]) for name in names_in(ours)}
        calls = functools.partial(function, *arrays.values()), on_numpy(theirs, arrays, shape)
        try:
            check(calls[0](), calls[1](), TOLERANCES.get(dtype, 1e-9))
        except AssertionError:
            if not agrees_when_widened(calls[0](), theirs, arrays, shape, dtype):
                print(f"`{ours}` on {dtype}, {column}: differs from NumPy", file=sys.stderr)
        times[column] = [median_seconds(call, 0.01, least=3) for call in calls]
    return times


def agrees_when_widened(result, text, arrays, shape, dtype):
    """Long sums round differently in each order, so these are held against f64, relative to the largest result."""
    wide = {name: array.astype(np.float64) if array.dtype.kind == "f" else array for name, array in arrays.items()}
    wanted = on_numpy(text, wide, shape)()
    comparable = dtype in TOLERANCES and np.shape(result) == np.shape(wanted) and np.asarray(wanted).dtype.kind in "fc"
    return comparable and np.max(np.abs(np.subtract(result, wanted))) <= TOLERANCES[dtype] * np.max(np.abs(wanted))


def sweep(cases, columns):
    measured = {}
    for ours, theirs, dtype in cases:
        try:
            measured[ours, dtype] = measure(ours, theirs, dtype, columns)
        except gl.GraphError as error:
            print(f"`{ours}` on {dtype}: {error}", file=sys.stderr)
    ratios = {case: {column: b / a for column, (a, b) in times.items()} for case, times in measured.items()}
    first, grows = columns[0], {"large", "tenth"} <= set(columns)
    heading(["Op", "dtype"], [f"graphlang, {first}", "NumPy", *columns, *["Growth", "NumPy's"] * grows])
    for case in sorted(measured, key=lambda case: ratios[case][first]):
        times = measured[case]
        growth = [f"{a / b:.0f}" for a, b in zip(times["large"], times["tenth"])] if grows else []
        row(f"`{case[0]}`", case[1], *map(show, times[first]), *(f"{r:.2f}" for r in ratios[case].values()), *growth)
    print()
    for column in columns if measured else ():
        slower = sum(found[column] < 0.9 for found in ratios.values())
        named = {" on ".join(case): found[column] for case, found in ratios.items()}
        print(f"- {column}: {slower} of {len(ratios)} below 0.9x; {summary(named)}")


def command_line(texts):
    """From .npy files to a .npy file, beside a script that does the same with NumPy. The code is cached."""
    heading(["Through the command line", "Inputs"], ["graphlang run", "NumPy script", "Speed-up"])
    with tempfile.TemporaryDirectory() as folder:
        start = functools.partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        for text in texts:
            Path(folder, "op.graph").write_text(source(text, "f32"))
            loads = "".join(f"{name} = load('{name}.npy'); " for name in names_in(text))
            script = [sys.executable, "-c", f"from numpy import *; {loads}save('theirs.npy', {text})"]
            command = [sys.executable, "-m", "graphlang", "run", "op.graph", "-o", "ours.npy"]
            command += [f"-i{name}={name}.npy" for name in names_in(text)]
            for column in ("small", "large", "large transposed"):
                shape, lay_out = COLUMNS[column]
                for name in names_in(text):
                    np.save(Path(folder, name), lay_out(inputs("f32", *shape)[name]))
                ours, theirs = (median_seconds(functools.partial(start, words), 0, 3) for words in (command, script))
                check(np.load(Path(folder, "ours.npy")), np.load(Path(folder, "theirs.npy")), TOLERANCES["f32"])
                row(f"`{text}`", column, show(ours), show(theirs), f"{theirs / ours:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=[""], help="parts of the texts of the ops to run")
    parser.add_argument(
        "--dtypes", nargs="+", choices=DTYPES, default=["f32", "bool", "f64", "f16", "i32", "u8", "c64"]
    )
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS), help="the first sets the order")
    parser.add_argument("--command-line", action="store_true", help="run a sample through `graphlang run` instead")
    options = parser.parse_args()
    np.seterr(all="ignore")

    def is_wanted(text):
        return any(part in text for part in options.only)

    if options.command_line:
        command_line(filter(is_wanted, THROUGH_COMMAND_LINE))
    else:
        sweep([(*use, dtype) for dtype in options.dtypes for use in uses(dtype) if is_wanted(use[0])], options.columns)
