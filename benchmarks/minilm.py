"""all-MiniLM-L6-v2 from its ONNX file (90 MB, fetched once), beside ONNX Runtime."""

import argparse
import functools
import statistics
import time

import numpy as np

from data import indices
from timing import check, empty_cache, heading, in_process, median_seconds, row, show, summary

SHAPES = ["1x8", "1x16", "1x32", "1x64", "1x128", "4x32", "8x64", "8x128", "1x512"]


def with_graphlang(path):
    import graphlang as gl

    function = gl.compile(gl.load(path))
    return lambda inputs: functools.partial(function, *(inputs[spec.name] for spec in function.inputs))


def with_onnx_runtime(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda inputs: functools.partial(session.run, None, inputs)


def tokens(batch, length):
    """Every sentence but the first is padded."""
    lengths = np.linspace(length, length // 2, batch)[:, None]
    mask = (np.arange(length) < lengths).astype(np.int64)
    ids = (1000 + indices(29_000, batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def measure(load, path, shapes):
    """The time to load, imports included, and then that of each shape; and the results."""
    with empty_cache():
        start = time.perf_counter()
        bind = load(path)
        loading = time.perf_counter() - start
    calls = [bind(tokens(*map(int, shape.split("x")))) for shape in shapes]
    return [loading, *(median_seconds(call, 0.5) for call in calls)], [call() for call in calls]


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, metavar="BATCHxTOKENS")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    path, runs = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), []
    for _ in range(options.rounds):
        ours, results = in_process(measure, with_graphlang, path, options.shapes)
        theirs, expected = in_process(measure, with_onnx_runtime, path, options.shapes)
        for result, wanted in zip(results, expected):
            check(result, wanted)
        runs.append(zip(ours, theirs))
    loading, *times = ([statistics.median(column) for column in zip(*pairs)] for pairs in zip(*runs))
    heading(["Batch x tokens"], ["graphlang", "ONNX Runtime", "Speed-up"])
    for shape, (ours, theirs) in zip(options.shapes, times):
        row(shape, show(ours), show(theirs), f"{theirs / ours:.2f}x")
    print(f"\nSpeed-up: {summary({shape: theirs / ours for shape, (ours, theirs) in zip(options.shapes, times)})}")
    print(f"Imports, loading and compiling on an empty cache: {show(loading[0])}; ONNX Runtime {show(loading[1])}")
