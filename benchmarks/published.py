"""TensorFlow's own benchmarks of gather and band_part, beside TensorFlow, which may be in another environment.

It gets the faster of the eager op and a tf.function, with its inputs as tensors already. "Donated" is our call that may
overwrite its input. The largest case needs 6 GB.
"""

import argparse
import functools
import json
import math
import os
import subprocess
import sys

import numpy as np

from data import uniform
from timing import check, heading, median_seconds, row, show, summary

GATHERED = (100, 100, 10, 100, 50)
GATHERS = [("gather", GATHERED, (ids, axis)) for ids in ([1], [9, 1, 0, 2] * 4) for axis in (0, 1, 4)]
BANDS = [
    ("band_part", (*batch, n, n), limits)
    for batch in ((10,), (10, 10))
    for n in (16, 101, 256, 512, 1000, 1024, 2048)
    for limits in ((-1, -1), (-1, 0), (0, -1), (2, 2))
]
SECONDS = 0.1


def name(case):
    op, shape, (a, b) = case
    return f"gather of {len(a)}, axis {b}, {list(shape)}" if op == "gather" else f"band_part({a}, {b}), {list(shape)}"


def check_ends(result, x, op, a, b):
    """Only the first and last of the largest slabs, to save memory."""
    result = np.asarray(result)
    for end in (0, -1):
        if op == "gather":
            check(result[:, :, end], x[:, :, end].take(a, b - (b > 2)))
        else:
            upper = np.triu(x[end], -a) if a >= 0 else x[end]
            check(result[end], np.tril(upper, b) if b >= 0 else upper)


@functools.cache
def compiled(op, rank, axis=None, donate=False):
    import graphlang as gl

    x = f"x: f32[{', '.join('ABCDE'[:rank])}]"
    source = f"graph main({x}, lower: i64, upper: i64) {{ return band_part(x, lower, upper) }}"
    if op == "gather":
        source = f"graph main({x}, ids: i64[K]) {{ return take(x, ids, axis={axis}) }}"
    return gl.compile(gl.parse(source), donate=["x"] * donate)


def with_graphlang(x, op, a, b):
    """The calls, each made only when it is to be timed."""
    if op == "gather":
        yield functools.partial(compiled(op, x.ndim, b), x, np.array(a))
    else:
        yield functools.partial(compiled(op, x.ndim), x, a, b)
        yield functools.partial(compiled(op, x.ndim, donate=True), x.copy(), a, b)


def with_tensorflow(x, op, a, b):
    import tensorflow as tf

    x, a = tf.constant(x), tf.constant(a)
    if op == "gather":
        function = functools.partial(tf.gather, axis=b)
    else:
        function = functools.partial(tf.linalg.band_part, num_upper=tf.constant(b))
    yield functools.partial(function, x, a)
    yield functools.partial(tf.function(lambda x, a: function(x, a)).get_concrete_function(x, a), x, a)


ENGINES = {"graphlang": with_graphlang, "TensorFlow": with_tensorflow}


def measure(engine, cases):
    times, operand = [], functools.lru_cache(maxsize=1)(uniform)
    for op, shape, (a, b) in cases:
        times.append([])
        for call in ENGINES[engine](operand(*shape), op, a, b):
            check_ends(call(), operand(*shape), op, a, b)
            times[-1].append(median_seconds(call, SECONDS, least=3))
            del call  # and with it a copy of the operand
    return times


def in_interpreter(python, engine):
    command = [python, __file__, *sys.argv[1:], "--measure", engine]
    return json.loads(subprocess.check_output(command, env={"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the names of the cases to run")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has TensorFlow")
    parser.add_argument("--most-mb", type=float, default=math.inf, help="leaves out operands that are larger")
    parser.add_argument("--measure", choices=ENGINES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = [c for c in GATHERS + BANDS if options.only in name(c) and 4e-6 * math.prod(c[1]) <= options.most_mb]
    if not cases:
        parser.error("no case has such a name and size")
    if options.measure:
        print(json.dumps(measure(options.measure, cases)))
        sys.exit()
    theirs = map(min, in_interpreter(options.python, "TensorFlow"))
    ours, ratios = in_interpreter(sys.executable, "graphlang"), {"fresh": {}, "donated": {}}
    heading(["Case"], ["TensorFlow", "graphlang", "Speed-up", "Donated", "Speed-up"])
    for case, times, other in zip(cases, ours, theirs):
        cells = [cell for seconds in times for cell in (show(seconds), f"{other / seconds:.2f}x")]
        row(name(case), show(other), *cells, *["-"] * (4 - len(cells)))
        for found, seconds in zip(ratios.values(), times):
            found[name(case)] = other / seconds
    print("\nTensorFlow gives back its very input for band_part(-1, -1), where a fresh result of ours is a copy.\n")
    for kind, found in ratios.items():
        if found:
            print(f"- {kind}: {summary(found)}")
