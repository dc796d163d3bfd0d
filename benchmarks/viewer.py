"""The time and size of the viewer's page for graphs of about 2,000 nodes:  python benchmarks/viewer.py [FOLDER]"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAYER = """
graph layer(h, w, b) {
  x = (h - mean(h, axis=-1, keepdims=True)) * rsqrt(var(h, axis=-1, keepdims=True) + 1e-5) * b[0] + b[1]
  scores = (x @ w[0]) @ (x @ w[1]).T / sqrt(h.shape[1])
  h += softmax(band_part(scores, -1, 0, fill=-inf)) @ (x @ w[2])
  return h + gelu(h @ w[3] + b[2]) @ w[4]
}
"""


def transformer() -> str:
    inputs = "".join(f", w{k}: f32[5, D, D], b{k}: f32[3, D]" for k in range(65))
    return f"graph main(h: f32[T, D]{inputs}) {{\n" + "".join(f"  h = layer(h, w{k}, b{k})\n" for k in range(65))


def tangle() -> str:
    """Ops that read values from far back, which is what is hard to lay out."""
    rng, lines = random.Random(0), ["graph main(v0: f32[N]) {\n"]
    lines += [f"  v{k} = v{k - 1} {rng.choice('+-*')} v{rng.randrange(max(0, k - 200), k)}\n" for k in range(1, 2001)]
    return "".join(lines) + "  h = v2000\n"


def gathers() -> str:
    """Every other node becomes a loop."""
    return "graph main(h: f32[N, D], ids: i64[N]) {\n" + "".join(f"  h = h[ids] + {k}.5\n" for k in range(1000))


def main(folder: Path) -> None:
    print(f"{'graph':12}{'nodes':>7}{'lowered':>9}{'steps':>7}{'wall s':>8}{'CPU s':>7}{'MB':>6}")
    for case in (transformer, tangle, gathers):
        source, page = folder / f"{case.__name__}.graph", folder / f"{case.__name__}.html"
        source.write_text(case() + "  return h\n}\n" + LAYER)
        start, before = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run([sys.executable, "-m", "graphlang", "view", source, "-o", page], check=True, capture_output=True)
        wall, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - before
        data = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"))[1])
        first, *_, last = [stage["ops"] for stage in data["stages"] if "ops" in stage] * 2
        size = page.stat().st_size / 1e6
        print(f"{case.__name__:12}{first:7}{last:9}{len(data['steps']):7}{wall:8.1f}{cpu:7.1f}{size:6.1f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
