import numpy as np
import pytest

import graphlang as gl
from random_programs.compare import compare
from random_programs.generate import generate
from random_programs.shrink import shrink


@pytest.mark.parametrize("seed", range(60))
def test_engines_agree(seed):
    program = generate(seed)
    fault = compare(program).fault
    assert fault is None, f"{fault.kind}\n{fault.detail}\n{program}"


def test_most_programs_are_valid_and_run():
    """Or the engines would agree only in their errors."""
    finished = 0
    for program in map(generate, range(50)):
        try:
            gl.evaluate(gl.parse(str(program)), *program.arguments(0))
        except gl.GraphError:
            continue
        finished += 1
    assert finished >= 40


def test_a_wrong_engine_is_caught_and_the_program_shrunk():
    def faulty(graph, donate):
        def call(*inputs):
            outputs = gl.evaluate(graph, *inputs)
            return tuple(map(np.ones_like, outputs if isinstance(outputs, tuple) else [outputs]))

        return call

    def fails(program):
        fault = compare(program, faulty, runs=[0]).fault
        return fault is not None and fault.kind == "compiled: wrong values"

    program = next(filter(fails, map(generate, range(1, 20))))
    small = shrink(program, fails)
    assert fails(small) and len(small.outputs) == 1 and len(small.lines) < len(program.lines)
