"""Splits each output of a program along each dim that the analysis accepts, and compares with one run on all of it.

The stages run on the reference engine, so that the analysis is all that is tested. For a longer run:
`PYTHONPATH=tests python -m random_programs.blocks 0 1000`
"""

import contextlib
import itertools
import random
import sys

import numpy as np

import graphlang as gl
from graphlang import reference
from graphlang.splitting.stages import cut
from graphlang.splitting.tasks import combine

from .compare import _same
from .generate import generate
from .program import DIMS, RUNS, extent

MAX_SIZE = 300  # N * M * K; the reference interprets each trip of a lowered gather


def in_blocks(stages, inputs, axes, ends):
    def rows(start, end):
        return [x if axis is None else x.take(range(start, end), axis) for x, axis in zip(inputs, axes)]

    blocks = [reference.run(stages.block, rows(*pair)) for pair in itertools.pairwise(ends)]
    totals = combine(stages.combiners, *(block[len(block) - len(stages.combiners) :] for block in blocks))
    others = iter(reference.run(stages.finish, [*rows(0, 1), *totals]) if stages.finish else ())
    parts = zip(*blocks)
    return [next(others) if axis is None else np.concatenate(next(parts), axis) for axis in stages.axes]


def _outcome(function, *arguments):
    with contextlib.suppress(gl.GraphError):
        return function(*arguments)


def compare_in_blocks(program):
    """How many splits were accepted and compared."""
    compared = set()
    for output in program.outputs:
        graph = _outcome(gl.parse, str(program._replace(outputs=[output])))
        for name in (name for name in DIMS if graph and name in graph.symbols):
            if (stages := _outcome(cut, graph, name)) is None:
                continue
            axes = [next((k for k, size in enumerate(x.dims) if str(size) == name), None) for x in graph.inputs]
            for run in range(RUNS):
                sizes, rng = program.sizes(run), random.Random(run)
                if sizes[name] < 2 or extent(DIMS, sizes) > MAX_SIZE:
                    continue
                ends = sorted({0, sizes[name], *rng.choices(range(1, sizes[name]), k=2)})
                inputs = [np.array(x, order="C") for x in program.arguments(run)]
                want, got = _outcome(reference.run, graph, inputs), _outcome(in_blocks, stages, inputs, axes, ends)
                place = f"seed {program.seed}, {output} along {name}, run {run}"
                assert (want is None) == (got is None), f"{place}: only one raises"
                if want:
                    _same(place, output, got[0], want[0])
                compared.add((output, name))
    return len(compared)


if __name__ == "__main__":
    print(sum(compare_in_blocks(generate(seed)) for seed in range(*map(int, sys.argv[1:]))), "splits agree")
