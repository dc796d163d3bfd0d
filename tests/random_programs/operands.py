"""The state of a program being written, and the operands that its statements are made of.

Types are tracked here and not asked of the compiler, so a seed gives the same program whatever the compiler does.
"""

import random
import re

from .program import ANY, COMPLEX, DIMS, DTYPES, FLOATS, INEXACT, INTEGERS, SMALL, WHOLE, Var, extent, with_bounds

AT_MOST = "<="  # starts a dim that is known only at run time; the rest is its upper bound
COMMON = ["f32"] * 6 + ["i64", "i32", "f64"] * 2


def listed(items):
    return f"[{', '.join(map(str, items))}]"


def cast(x, dtype):
    if x.dtype == dtype:
        return x.name
    return f"real({x}).astype({dtype})" if x.dtype in COMPLEX and dtype not in COMPLEX else f"{x}.astype({dtype})"


def whole(x, dtype):
    """x as numbers whose sums and products are exact. Complex ones are finite, as products of others may differ."""
    if dtype in COMPLEX:
        return f"complex({cast(x, 'i8')} % 3 - 1, {cast(x, 'u8')} % 2).astype({dtype})"
    if dtype not in FLOATS or (x.kind == WHOLE and x.dtype in FLOATS):
        return cast(x, dtype)
    return f"({cast(x, 'i8')} % 4 - 1).astype({dtype})"


def stretches(shape, target):
    return len(shape) <= len(target) and all(own in ("1", other) for own, other in zip(shape[::-1], target[::-1]))


def is_static(shape):
    return not any(re.search(r"[a-z]", dim) for dim in shape)


class Operands:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.inputs, self.lines, self.variables, self.work, self.bounds = [], [], [], [], {}
        self.scope, self.counters, self.trips, self.depth, self.names = [], {}, (), 0, 0
        # A few dtypes and dims for each program, so that its values often fit together.
        self.dtypes = [self.one(*COMMON, *DTYPES), self.one(*COMMON, *DTYPES)]
        self.dims = DIMS[: self.one(1, 2, 2, 3)]
        self.input(self.dtypes[0], self.dims)

    def one(self, *options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, line):
        self.lines.append("  " * self.depth + line)

    def dtype(self):
        return self.one(*self.dtypes) if self.chance(0.8) else self.one(*DTYPES)

    def dim(self):
        return self.one(*self.dims) if self.chance(0.75) else str(self.one(0, *[1, 2, 3, 4] * 4, 8, 15, 16, 17, 64))

    def shape(self):
        return tuple(self.dim() for _ in range(self.one(0, 1, 1, 1, 2, 2)))

    def input(self, dtype, shape, kind=None):
        x = Var(self.fresh("x"), dtype, tuple(shape), kind or self.one(ANY, ANY, ANY, WHOLE))
        self.inputs.append(x)
        self.scope.insert(0, x)
        self.work.append((x.shape, ()))
        return x

    def let(self, expression, dtype, shape, kind=ANY):
        name = self.fresh("v")
        self.emit(f"{name} = {expression}")
        return self.declare(name, dtype, shape, kind)

    def declare(self, name, dtype, shape, kind=ANY):
        dims = list(shape)
        for axis, dim in enumerate(shape):
            if dim.startswith(AT_MOST):
                dims[axis] = self.fresh("n")
                self.bounds[dims[axis]] = dim.removeprefix(AT_MOST)
                self.emit(f"{dims[axis]} = {name}.shape[{axis}]")
        x = Var(name, dtype, tuple(dims), kind)
        self.scope.append(x)
        self.variables.append(x)
        self.work.append((x.shape, self.trips))
        return x

    def recent(self, options):
        """Favouring the latest values makes chains for the compiler to fuse."""
        return options[-1] if self.chance(0.45) else self.one(*options)

    def pick(self, rank=0, kinds=(ANY, WHOLE), real=False):
        """A value of at least this rank, and not so large that it should grow no further."""
        sizes = with_bounds(dict.fromkeys(DIMS, 3), self.bounds)
        options = [
            x
            for x in self.scope
            if x.kind in kinds and rank <= len(x.shape) <= 4 and not (real and x.dtype in COMPLEX)
            if extent(x.shape, sizes) < 1000
        ]
        if options and self.chance(0.95):
            return self.recent(options)
        shape = [self.dim() for _ in range(max(rank, self.one(1, 2)))]
        return self.input("f32" if real else self.dtype(), shape, ANY)

    def fitting(self, dtype, shape, stretch=True):
        """A value of this shape, or one that broadcasts to it. `dtype` is only for a new one."""
        exact = [x for x in self.scope if x.kind != INEXACT]
        options = [x for x in exact if (stretches(x.shape, shape) if stretch else x.shape == tuple(shape))]
        if options and self.chance(0.8):
            return self.recent(options)
        if stretch:
            shape = [dim if self.chance(0.8) else "1" for dim in shape[self.one(0, 0, 1) :]]
        if is_static(shape) and self.chance(0.8):
            return self.input(dtype, shape)
        positions = f"arange({' * '.join(shape) or 1}).reshape({listed(shape)})"
        if self.chance(0.5):
            return self.let(f"{positions} * 7 % 11 - 3", "i64", shape)
        x = self.pick()
        return self.let(f'take(pad(ravel({x}), 1), {positions}, mode="wrap")', x.dtype, shape)

    def operand(self, dtype, shape, stretch=True):
        if stretch and self.chance(0.2):
            return self.literal(dtype)
        return cast(self.fitting(dtype, shape, stretch), dtype)

    def literal(self, dtype):
        """A weak scalar that gives way to `dtype`."""
        if dtype == "bool":
            return self.one("True", "False")
        if self.chance(0.25):
            return f"({self.one(*self.counters, *self.dims)} % 100)"
        if dtype in INTEGERS:
            return self.one("0", "1", "2", "3", "7", "8", "127", *["(-1)", "(-4)"] * (dtype[0] == "i"))
        return self.one("0", "1", "2", "0.0", "(-0.0)", "1.0", "(-1.0)", "0.5", "0.1", "3.0", "inf", "(-inf)", "nan")

    def mask(self, shape, stretch=True):
        x = self.fitting("bool", shape, stretch)
        if x.dtype == "bool":
            return x.name
        signs = ("==", "!=") if x.dtype in COMPLEX else ("<", "<=", ">", ">=", "==", "!=")
        return f"({x} {self.one(*signs)} {self.one(0, 1, 2, self.operand(x.dtype, shape))})"

    def integer(self):
        """A small i64 scalar: a constant, a size, a counter, an input, or computed from data."""
        form = self.rng.random()
        if form < 0.3:
            return str(self.one(-3, -2, -1, 0, 0, 1, 1, 2, 3, 16))
        if form < 0.6:
            return self.one(*self.dims, *list(self.counters) * 3)
        if form < 0.75:
            known = [x for x in self.inputs if x.kind == SMALL and not x.shape]
            return (self.one(*known) if known and self.chance(0.7) else self.input("i64", (), SMALL)).name
        if form < 0.83:
            return f"(sum({cast(self.pick(), 'i64')}) % 7 - 2)"
        if form < 0.93:
            return f"({self.integer()} {self.one('+', '-')} {self.integer()})"
        return f"({self.integer()} {self.one('//', '%', '*')} {self.one(2, 3, -2)})"

    def limit(self):
        """For where any integer is valid, however far out."""
        if self.chance(0.06):
            return self.one("9223372036854775807", "-9223372036854775808", cast(self.fitting("i64", ()), "i64"))
        return self.integer()

    def count(self):
        """From 0 to 3."""
        return str(self.one(0, 1, 1, 2, 2, 3)) if self.chance(0.5) else f"({self.integer()} % 4)"

    def step(self):
        return str(self.one(1, 2, 3, -1, -1, -2)) if self.chance(0.7) else f"({self.integer()} % 4 * 2 - 3)"

    def position(self, dim):
        """An index that is nearly always in range, if the axis has any."""
        counters = [name for name, stop in self.counters.items() if stop == dim]
        if counters and self.chance(0.85):
            i = self.one(*counters)
            return self.one(i, i, i, i, f"{i} - 1", f"{dim} - 1 - {i}", f"{i} // 2", f"({i} + 1) % {dim}")
        return self.integer() if self.chance(0.04) else self.one("0", "-1", f"{self.integer()} % max({dim}, 1)")

    def indices(self, dim, shape):
        if is_static(shape) and self.chance(0.04):
            return self.input(self.one("i8", "i32", "i64"), shape, SMALL).name
        dtype = self.one("i64", "i64", "i32", "u32", "u64")
        shift = f" - {dim}" if dtype[0] == "i" and self.chance(0.2) else ""
        return f"({self.operand(dtype, shape, stretch=False)} % max({dim}, 1){shift})"

    def slice(self):
        start, stop = (self.limit() if self.chance(0.55) else "" for _ in range(2))
        return f"{start}:{stop}:{self.step()}" if self.chance(0.4) else f"{start}:{stop}"

    def subscript(self, x):
        """Any of NumPy's kinds of index into x, and the shape that it selects."""
        form, rank = self.one("basic", "basic", "basic", "arrays", "mask"), len(x.shape)
        first = self.rng.randrange(rank)
        if form == "mask":
            last = self.rng.randint(first, rank - 1) + 1
            dims = x.shape[first:last]
            shape = (*x.shape[:first], AT_MOST + " * ".join(dims), *x.shape[last:])
            return listed([":"] * first + [self.mask(dims, stretch=False)]), shape
        arrays = sorted({first, self.rng.randrange(rank)}) if form == "arrays" else []
        common, items, shape = self.shape() or (self.dim(),), [], []
        for axis, dim in enumerate(x.shape):
            if axis in arrays:
                items.append(self.indices(dim, common))
            elif not arrays and self.chance(0.8 if dim in self.counters.values() else 0.25):
                items.append(self.position(dim))
            else:
                items.append(self.slice() if self.chance(0.6) else ":")
                shape.append(dim if items[-1] == ":" else AT_MOST + dim)
            if not arrays and self.chance(0.05):
                items.append("None")
                shape.append("1")
        if arrays:
            place = arrays[0] if arrays[-1] - arrays[0] < 2 else 0
            shape[place:place] = common
        return listed(["...", *items[1:]] if items[0] == ":" and self.chance(0.3) else items), shape
