"""Runs a program on the reference engine, before and after rewriting, and on a compiled one."""

import contextlib
import difflib
import functools
import itertools
import math
import re
import traceback
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

import graphlang as gl
from engines import compile

from .program import INEXACT, RUNS

MAX_INTERPRETED = 2000  # N * M * K; on more, the reference takes seconds over the loop of a lowered gather
ULPS = 8  # for the result of one elementary function; NumPy's own error is up to 4


class Fault(NamedTuple):
    """`kind` is the same for failures that probably have one cause."""

    kind: str
    detail: str = ""
    run: int | None = None


class Outcome(NamedTuple):
    fault: Fault | None = None
    refusal: str | None = None  # why the source is not a valid graph
    runs: int = 0
    raised: int = 0


class Disagreement(Exception):
    """Its arguments are those of a Fault."""


def compare(program, compile=compile, runs=range(RUNS)):
    """`compile(graph, donate=names)` gives the engine under test, a function of NumPy arrays."""
    run, raised = None, []
    try:
        with _stage("parse"):
            graph = _attempt(gl.parse, str(program))
        if isinstance(graph, gl.GraphError):
            return Outcome(refusal=graph.message)
        with _stage("rewrite"):
            low = gl.rewrite(graph)
        engines = {"reference": functools.partial(gl.evaluate, graph)}
        engines["rewritten"] = functools.partial(gl.evaluate, low_again := _reparse("rewritten", low))
        with _stage("compile"):
            engines["compiled"] = compile(graph, donate=program.donate)
        for run in runs:
            raised.append(_run(program, graph, engines, run))
        run = None
        # Last, so as not to hide a wrong value.
        for name, printed, parsed in (("source", graph, _reparse("source", graph)), ("rewritten", low, low_again)):
            first, second = str(printed), str(parsed)
            if first != second:
                diff = list(difflib.unified_diff(first.splitlines(), second.splitlines(), lineterm="", n=0))[2:]
                hunk = "\n".join(itertools.takewhile(lambda line: line[0] == "-", diff[1:]))
                op = re.findall(r"(?<== )\w+(?=\()|\b(?:for|while|if)\b", hunk)[:1]
                raise Disagreement(" ".join([f"{name}: prints differently once parsed", *op]), "\n".join(diff))
    except Disagreement as error:
        return Outcome(Fault(*error.args, run=run), None, len(raised), sum(raised))
    return Outcome(None, None, len(raised), sum(raised))


@contextlib.contextmanager
def _stage(name):
    try:
        yield
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}, {frame.name}"
        raise Disagreement(f"{name}: {type(error).__name__} in {where}", traceback.format_exc(-4)) from error


def _attempt(function, *arguments):
    try:
        return function(*arguments)
    except gl.GraphError as error:
        return error


def _reparse(name, graph):
    with _stage(f"reparsing the {name}"):
        parsed = _attempt(gl.parse, text := str(graph))
    if isinstance(parsed, gl.GraphError):
        raise Disagreement(f"{name}: does not parse again: {_gist(parsed)}", f"{parsed.render()}\n{text}")
    return parsed


def _gist(error):
    return " ".join(re.findall(r"(?<![\w'])[a-z]{2,}\b", error.message)[:6])


def _run(program, graph, engines, run):
    """Whether the engines, which all agree, raise an error."""
    arguments, sizes, want = program.arguments(run), program.sizes(run), None
    for name, engine in engines.items():
        if name == "rewritten" and math.prod(sizes.values()) > MAX_INTERPRETED:
            continue
        given = [array.copy(order="K") for array in arguments]
        with _stage(name):
            got = _attempt(engine, *given)
        donated = program.donate if name == "compiled" else ()
        kept = [array for x, array in zip(program.inputs, given) if x.name not in donated]
        for x, before, after in zip(program.inputs, arguments, given):
            if x.name not in donated and before.tobytes() != after.tobytes():
                raise Disagreement(f"{name}: changes an input", x.name)
        got = (got,) if isinstance(got, np.ndarray) else got
        want = got if want is None else want
        errors = [result for result in (want, got) if isinstance(result, gl.GraphError)]
        if len(errors) == 1:
            verb = "raises alone" if errors[0] is got else "does not raise"
            raise Disagreement(f"{name}: {verb}: {_gist(errors[0])}", str(errors[0]))
        if errors:
            continue
        if any(np.shares_memory(*pair) for pair in [*itertools.combinations(got, 2), *itertools.product(got, kept)]):
            raise Disagreement(f"{name}: an output shares memory")
        for x, node, mine, theirs in zip(program.outputs, graph.outputs, got, want, strict=True):
            inferred = [dim if isinstance(dim, int) else sizes.get(str(dim)) for dim in node.shape]
            if (mine.dtype, mine.ndim) != (node.dtype.numpy, node.rank) or any(
                dim not in (None, actual) for dim, actual in zip(inferred, mine.shape)
            ):
                raise Disagreement(f"{name}: not the inferred type", f"{x}: {mine.dtype}{mine.shape} for {node.type}")
            _same(name, x, mine, theirs)
    return bool(errors)


def _same(name, x, got, want):
    if got.shape != want.shape:
        raise Disagreement(f"{name}: wrong shape", f"{x}: {got.shape} for {want.shape}")
    kind, wrong = "values", got != want
    if got.dtype.kind not in "biu":
        with np.errstate(all="ignore"):
            mine, theirs = (np.stack([a.real, a.imag]).astype(float) for a in (got, want))
            wrong = (mine != theirs) & ~(np.isnan(mine) & np.isnan(theirs))
            if x.kind == INEXACT:
                info = ml_dtypes.finfo(got.dtype)
                ulp = np.maximum(np.hypot(*theirs) * float(info.eps), float(info.smallest_subnormal))
                wrong &= ~(np.isfinite(theirs) & (abs(mine - theirs) <= ulp * (1 if info.bits == 16 else ULPS)))
            elif not wrong.any():
                kind, wrong = "sign of zero", (theirs == 0) & (np.signbit(mine) != np.signbit(theirs))
        wrong = wrong.any(axis=0)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        detail = f"{x}{list(at)} is {got[at]!r} for {want[at]!r}; {wrong.sum()} of {wrong.size} differ"
        raise Disagreement(f"{name}: wrong {kind}", detail)
