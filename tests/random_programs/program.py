"""A generated program, and the inputs that it is run on."""

import math
import random
import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np

INTEGERS = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)}
FLOATS = {"f16": np.dtype("f2"), "bf16": np.dtype(ml_dtypes.bfloat16), "f32": np.dtype("f4"), "f64": np.dtype("f8")}
COMPLEX = {"c64": np.dtype("c8"), "c128": np.dtype("c16")}
DTYPES = {"bool": np.dtype(bool)} | INTEGERS | FLOATS | COMPLEX
DIMS = ("N", "M", "K")
SIZES = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 5, 7, 15, 16, 17, 17, 63, 64, 65)
LARGE = ((100_003, 2, 1), (33_000, 3, 2), (317, 331, 3), (65, 47, 33), (1025, 97, 2))  # enough for threads
MAX_ELEMENTS = 400_000  # also keeps a sum of small whole numbers exact in f32
MAX_TRIPS = 200  # the reference engine interprets each one
RUNS = 5

# What is known of a value's elements.
ANY = "any"  # the same bits on every engine, but for those of a NaN
WHOLE = "whole"  # and small whole numbers, NaN or infinite, so that the order of a sum does not matter
SMALL = "small"  # an integer that can serve as a size or an index
INEXACT = "inexact"  # off by a few ULP, so only ever moved about and returned


class Var(NamedTuple):
    """Each dim is an expression that both the language and Python can read."""

    name: str
    dtype: str
    shape: tuple[str, ...]
    kind: str = ANY

    def __str__(self):
        return self.name


def extent(dims, sizes):
    """The product of the dims. An empty one counts as 1, since a reduction can remove it."""
    return math.prod(max(1, eval(dim, {}, sizes)) for dim in dims)


def with_bounds(sizes, bounds):
    sizes = dict(sizes)
    for name, bound in bounds.items():
        sizes[name] = extent([bound], sizes)
    return sizes


class Program(NamedTuple):
    seed: int
    inputs: list[Var]
    lines: list[str]
    outputs: list[Var]
    donate: list[str]
    variables: list[Var]
    bounds: dict[str, str]  # an upper bound for each size that is found at run time
    work: list[tuple[tuple[str, ...], tuple[str, ...]]]  # each shape, with the trip counts of the loops around it

    def __str__(self):
        parameters = ", ".join(f"{x}: {x.dtype}[{', '.join(x.shape)}]" for x in self.inputs)
        body = "".join(f"  {line}\n" for line in self.lines)
        return f"graph main({parameters}) {{\n{body}  return {', '.join(map(str, self.outputs))}\n}}\n"

    def is_affordable(self, sizes):
        sizes = with_bounds(sizes, self.bounds)
        return all(extent(t, sizes) <= MAX_TRIPS and extent(s + t, sizes) <= MAX_ELEMENTS for s, t in self.work)

    def sizes(self, run):
        rng = random.Random(f"{self.seed} {run}")
        large = run == RUNS - 1 and rng.random() < 0.4
        for attempt in range(30):
            values = rng.sample(rng.choice(LARGE), 3) if large and attempt < 15 else rng.choices(SIZES, k=3)
            if self.is_affordable(sizes := dict(zip(DIMS, values))):
                return sizes
        return dict.fromkeys(DIMS, 2)

    def arguments(self, run):
        """An input's elements depend on its name and not its position, so that shrinking leaves them alone."""
        sizes = self.sizes(run)
        return [
            _array(np.random.default_rng([self.seed, run, zlib.crc32(x.name.encode())]), x, sizes) for x in self.inputs
        ]


def _array(rng, x, sizes):
    shape, dtype = [eval(dim, {}, sizes) for dim in x.shape], DTYPES[x.dtype]
    if x.kind == SMALL:
        return rng.integers(-3, 6, shape).astype(dtype)
    if x.dtype == "bool":
        return np.array(rng.random(shape) < rng.choice([0, 0.1, 0.5, 0.5, 0.5, 0.9, 1]))
    if x.dtype in COMPLEX:
        parts = _array(rng, x._replace(dtype=f"f{dtype.itemsize * 4}", shape=(*x.shape, "2")), sizes)
        return parts.copy().view(dtype)[..., 0]
    if x.dtype in INTEGERS:
        info = np.iinfo(dtype)
        low, high = (info.min, info.max) if rng.random() < 0.2 else (max(info.min, -9), 9)
        values = rng.integers(low, high, shape, dtype, endpoint=True)
        specials = [info.min, info.min + 1, info.max, info.max - 1, 0, 1]
    else:
        info, specials = ml_dtypes.finfo(dtype), [np.nan, np.inf, -np.inf, -0.0, 0.0]
        if x.kind == WHOLE:
            values = rng.integers(-2, 3, shape)
        else:
            values = rng.integers(-8, 9, shape) / 2 if rng.random() < 0.4 else rng.normal(0, 5, shape)
            specials += [info.max, info.min, info.tiny, info.smallest_subnormal, 2.0**15, -1.0]
    special = rng.random(shape) < rng.choice([0, 0, 0.05, 0.3])
    array = np.where(special, rng.choice(np.array(specials, dtype), shape), np.asarray(values).astype(dtype))
    return np.array(array, dtype, order=rng.choice(list("CCCF")))
