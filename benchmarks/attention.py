"""samples/sliding_attention.graph at one length, for growing windows. The time should follow the number of scores."""

import argparse
import functools
from pathlib import Path

import numpy as np

import graphlang as gl
from data import normal
from timing import check, heading, median_seconds, row, show

HEADS, WIDTH = 8, 64


def attend(q, k, v, window, position):
    seen = slice(max(0, position + 1 - window), position + 1)
    weights = np.exp(np.einsum("hd,htd->ht", q[:, position], k[:, seen]) / WIDTH**0.5)
    return np.einsum("ht,htd->hd", weights / weights.sum(1, keepdims=True), v[:, seen])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=2048)
    length = parser.parse_args().length
    function = gl.compile(gl.load(Path(__file__).parent.parent / "samples/sliding_attention.graph"))
    q, k, v = normal(3, HEADS, length, WIDTH)
    heading([], [f"Window, of {length:,}", "Time", "For each score in the window", "GFLOP/s"])
    for window in (2**power for power in range(4, length.bit_length())):
        call, positions = functools.partial(function, q, k, v, window), np.linspace(0, length - 1, 20, dtype=int)
        check(call()[:, positions], np.stack([attend(q, k, v, window, position) for position in positions], 1))
        seconds, scores = median_seconds(call), HEADS * (length * window - window * (window - 1) // 2)
        row(window, show(seconds), f"{seconds / scores * 1e9:.2f} ns", f"{4 * WIDTH * scores / seconds / 1e9:.0f}")
