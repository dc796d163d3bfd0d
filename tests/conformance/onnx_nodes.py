"""Runs ONNX's own node tests on the compiled engine. Every input is a run-time input.

python tests/conformance/onnx_nodes.py [--match REGEX] [--source]
"""

import argparse
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from click.testing import CliRunner
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import graphlang as gl
from graphlang.cli import main as command

# What the importer does not set out to do. It is listed here, so that a gap in the importer counts against it.
OTHER_OPS = re.compile(
    r"""(.*Conv.* | .*[pP]ool | Col2Im | LRN | Resize | Upsample | GridSample | RoiAlign | NonMaxSuppression | Image.*
    | .*[qQ]uantize.* | QLinear.* | MatMulInteger | .*Sequence(At|Map|Empty|Erase|Insert|Length|Construct)
    | SplitToSequence | ConcatFromSequence | Optional.* | String.* | Regex.* | TfIdf.*
    | RNN | GRU | LSTM | DFT | STFT | MelWeightMatrix | Det | Unique | Bernoulli | Random.*)""",
    re.VERBOSE,
)
OTHER_DOMAINS = {"ai.onnx.ml", "ai.onnx.preview.training"}
TYPES = re.compile(r"BOOL|U?INT(8|16|32|64)|B?FLOAT16|FLOAT|DOUBLE|COMPLEX\d+")
FAULTS = ("wrong", "crashed")
VERDICTS = ("passed", "refused", "imprecise", *FAULTS)  # an imprecise result fails the test, but only by rounding


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def is_in_scope(case):
    graph = case.model.graph
    types = [onnx.TensorProto.DataType.Name(v.type.tensor_type.elem_type) for v in (*graph.input, *graph.output)]
    return all(map(TYPES.fullmatch, types)) and not any(
        OTHER_OPS.fullmatch(node.op_type) or node.domain in OTHER_DOMAINS for node in nodes(graph)
    )


def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(collect_testcases(), key=lambda case: case.name)


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values]


def is_adjacent(got, want):
    """Whether two float arrays are at most two units in the last place apart."""
    if (got.dtype, got.shape) != (want.dtype, want.shape) or want.dtype.kind != "f":
        return got.dtype == want.dtype and np.array_equal(got, want)
    return bool(np.all((got == want) | (np.abs(got - want) <= 2 * np.spacing(np.abs(want)))))


def outcome(case, folder, through_source=False):
    """One of VERDICTS, and why. The comparison and its tolerances are ONNX's own."""
    path = folder / "model.onnx"
    path.write_bytes(case.model.SerializeToString())
    try:
        graph = gl.load(path)
        if through_source:
            path, arguments = path.with_suffix(".graph"), ["import", str(path), "--force", "-o"]
            CliRunner().invoke(command, [*arguments, str(path)], catch_exceptions=False)
            graph = gl.load(path)
        function = gl.compile(graph)
        for inputs, expected in case.data_sets:
            results = function(*arrays(inputs))
            results = results if isinstance(results, tuple) else [results]
            try:
                Runner.assert_similar_outputs(arrays(expected), results, case.rtol, case.atol)
            except AssertionError as error:
                verdict = "imprecise" if all(map(is_adjacent, results, arrays(expected))) else "wrong"
                return verdict, " ".join(str(error).split())[:300]
    except gl.GraphError as error:
        return "refused", error.message.replace(str(path), "the model")
    except Exception:
        return "crashed", traceback.format_exc()
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the cases whose names match")
    parser.add_argument("--source", action="store_true", help="run what `graphlang import` writes")
    options, counts, start = parser.parse_args(), {True: Counter(), False: Counter()}, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in (case for case in cases() if re.search(options.match, case.name)):
            verdict, reason = outcome(case, Path(folder), options.source)
            counts[is_in_scope(case)][verdict] += 1
            if verdict in FAULTS or (verdict != "passed" and is_in_scope(case)):
                print(f"{verdict} {case.name}: {reason}", flush=True)
    for in_scope, count in counts.items():
        verdicts = ", ".join(f"{count[verdict]} {verdict}" for verdict in VERDICTS)
        print(f"{count.total()} cases {'in' if in_scope else 'out of'} scope: {verdicts}")
    print(f"onnx {onnx.__version__}, {time.perf_counter() - start:.0f} s")
    return any(count[fault] for count in counts.values() for fault in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
