"""Runs StableHLO's own test files (stablehlo/testdata in openxla/stablehlo) on the compiled engine.

    python tests/conformance/stablehlo_files.py FOLDER [--sample N] [--seed S] [--match GLOB] [--reprint]

A file's `main` calls `@inputs` and `@expected` and checks one against the other. Here the inputs become arguments, so
that nothing is folded away, and what would be checked is returned and compared in NumPy.
"""

import argparse
import random
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import graphlang as gl
from graphlang.cli import main as cli

MAX_ULP = 3
TOLERANCE = 1e-3
TYPE = r"tensor<[^<>]*(?:<\w+>)?>"
MAIN = re.compile(r"func\.func public @main\(\)[^\n]*\n(.*?)\n *return [^\n]*\n  }", re.DOTALL)
INPUTS = re.compile(r"call @inputs\(\) : \(\) -> ([^\n]*)")
CHECK = re.compile(rf"stablehlo\.custom_call @check\.(\w+)\((\S+), (\S+)\)[^\n]*? : \(({TYPE})[^\n]*")


def opened(text):
    """The file with a `main` that takes the inputs and gives each pair to compare; and the name of each check."""
    main = MAIN.search(text)
    call, checks = INPUTS.search(main[1]), CHECK.findall(main[1])
    types = re.findall(TYPE, call[1]) if call else []
    names = [f"%input{k}" for k in range(len(types))]
    passed = f"stablehlo.optimization_barrier {', '.join(names)} : {', '.join(types)}"
    body = INPUTS.sub(passed, CHECK.sub("", main[1]))
    parameters = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types))
    values = ", ".join(f"{got}, {want}" for _, got, want, _ in checks)
    results = ", ".join(f"{type_}, {type_}" for *_, type_ in checks)
    function = f"func.func public @main({parameters}) -> ({results}) {{\n{body}\n    return {values} : {results}\n  }}"
    assert checks, "the file checks nothing"
    return text[: main.start()] + function + text[main.end() :], [check[0] for check in checks]


def ulps(got, want):
    def rank(x):
        bits = x.view(f"i{x.itemsize}").astype(object)
        return np.where(bits < 0, -(bits + 2 ** (8 * x.itemsize - 1)), bits)

    return np.abs(rank(got) - rank(want))


def verdict(check, got, want):
    """Either "pass" or "wrong", or "ulp" for a result that is out by more than 3 ULP and only by rounding.

    That is taken as 16 units in the last place of the largest expected value, which allows for cancellation.
    """
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return "wrong"
    if got.dtype.kind in "biu":
        return "pass" if np.array_equal(got, want) else "wrong"
    got, want = (np.array(x, order="C").reshape(-1).view(x.real.dtype) for x in (got, want))
    wide, wanted = got.astype(float), want.astype(float)
    same, finite = (wide == wanted) | (np.isnan(wide) & np.isnan(wanted)), np.isfinite(wide) & np.isfinite(wanted)
    error = np.abs(np.where(finite, wide, 0) - np.where(finite, wanted, 0))
    allowed = {"expect_eq": False, "expect_close": ulps(got, want) <= MAX_ULP, "expect_almost_eq": error <= TOLERANCE}
    if np.all(same | (finite & allowed[check])):
        return "pass"
    largest = np.abs(want[finite]).max(initial=0)
    spacing = float(np.nextafter(largest, want.dtype.type(np.inf))) - float(largest)
    return "ulp" if check == "expect_close" and np.all(same | (finite & (error <= 16 * spacing))) else "wrong"


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def run_file(path, reprint=False):
    """An outcome and a note. With `reprint`, what runs is the source that `graphlang import` writes."""
    with tempfile.TemporaryDirectory() as folder:
        text, checks = opened(path.read_text())
        (model := Path(folder, path.name)).write_text(text)
        try:
            graph = gl.load(model)
            inputs = as_tuple(gl.evaluate(gl.load(model, entry="inputs"))) if graph.inputs else ()
            if reprint:
                source = model.with_suffix(".graph")
                CliRunner().invoke(cli, ["import", str(model), "-o", str(source)], catch_exceptions=False)
                graph = gl.load(source)
            results = gl.compile(graph)(*inputs)
        except gl.GraphError as error:
            return "refused", error.message
        except Exception as error:
            return "crashed", repr(error)
    verdicts = [verdict(*triple) for triple in zip(checks, results[::2], results[1::2])]
    return max(verdicts, key=["pass", "ulp", "wrong"].index), ""


def choose(folder, sample=None, seed=0, match="*"):
    paths = sorted(Path(folder).rglob(f"{match}.mlir"))
    return sorted(random.Random(seed).sample(paths, min(sample, len(paths)))) if sample else paths


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--sample", type=int, help="run only this many files, chosen at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="*", help="a glob for the names of the files")
    parser.add_argument("--reprint", action="store_true", help="run the imported source and its weights file")
    options = parser.parse_args()
    paths = choose(options.folder, options.sample, options.seed, options.match)
    outcomes = defaultdict(list)
    for path in paths:
        outcome, note = run_file(path, options.reprint)
        outcomes[outcome].append(path)
        if outcome != "pass":
            print(f"{outcome:8}{path.name} {note}", flush=True)
    counts = ", ".join(f"{len(outcomes[name])} {name}" for name in ("pass", "ulp", "wrong", "refused", "crashed"))
    print(f"{len(paths)} files: {counts}")
    return not paths or bool(outcomes["wrong"] or outcomes["crashed"])


if __name__ == "__main__":
    sys.exit(main())
