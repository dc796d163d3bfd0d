"""Statements that compute a new value."""

import numpy as np

from .operands import AT_MOST, Operands, cast, listed, whole
from .program import ANY, COMPLEX, DTYPES, FLOATS, INEXACT, INTEGERS, WHOLE

MOVABLE = (ANY, WHOLE, INEXACT)
ON_BOOLS = ["{x} & {y}", "{x} | {y}", "{x} ^ {y}", "~{x}", "{x} == {y}", "maximum({x}, {y})", "{x} + {y}"]
ON_NUMBERS = ["{x} + {y}", "{y} + {x}", "{x} - {y}", "{y} - {x}", "-{x}"]
ON_REALS = [*ON_NUMBERS, "{x} * {y}", "{y} * {x}", "{x} * {y} + {x}", "{x} // {y}", "{x} % {y}", "abs({x})", "{x} ** 2"]
ON_INTEGERS = [*ON_REALS, "{x} & {y}", "{x} | {y}", "{x} ^ {y}", "{x} << {y}", "{x} >> {y}", "~{x}", "sign({x})"]
ON_INTEGERS += ["maximum({x}, {y})", "minimum({x}, {y})", "clip({x}, 1, {y})", "{x} ** 3"]
ON_FLOATS = [*ON_REALS, "{x} / {y}", "{y} / {x}", "sqrt({x})", "floor({x})", "ceil({x})", "round({x})", "sign({x})"]
ON_FLOATS += ["maximum({x}, {y}) + 0.0", "minimum({x}, {y}) + 0.0", "relu({x}) + 0.0"]  # a tie of zeros has any sign
ON_FLOATS += ["nextafter({x}, {y})", "copysign({x}, where(isnan({y}), 1, {y}))"]  # and so has NaN
FORMULAS = {"bool": ON_BOOLS} | dict.fromkeys(INTEGERS, ON_INTEGERS) | dict.fromkeys(FLOATS, ON_FLOATS)
FORMULAS |= {dtype: [*ON_NUMBERS, "conj({x})"] for dtype in COMPLEX}
FUNCTIONS = ("exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tanh", "atan", "asinh", "erf", "rsqrt")


def put(shape, axis, *dims):
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def summed(dtype):
    return "i64" if dtype == "bool" or dtype[0] == "i" else "u64" if dtype[0] == "u" else dtype


class Values(Operands):
    def formula(self, x, dtype, shape):
        """An exact function of the expression x, with its type."""
        y = self.operand(dtype, shape)
        if self.chance(0.12):
            return f"where({self.mask(shape)}, {x}, {y})"
        return self.one(*FORMULAS[dtype]).format(x=x, y=y)

    def with_axis(self, **options):
        x = self.pick(1, **options)
        return x, self.rng.randrange(len(x.shape))

    def elementwise(self):
        x = self.pick()
        if x.dtype in COMPLEX and self.chance(0.4):
            y = self.fitting(x.dtype, x.shape)  # NumPy may fuse the multiply-adds, even to another sign of zero
            return self.let(f"{whole(x, x.dtype)} * {whole(y, x.dtype)} + 0", x.dtype, x.shape)
        self.let(self.formula(x, x.dtype, x.shape), x.dtype, x.shape)

    def convert(self):
        x, dtype = self.pick(), self.one(*DTYPES)
        if self.chance(0.3):
            return self.let(self.mask(x.shape, stretch=False), "bool", x.shape)
        if "bf16" in (x.dtype, dtype) or self.chance(0.6):
            return self.let(cast(x, dtype), dtype, x.shape)
        promoted = np.result_type(DTYPES[x.dtype], DTYPES[dtype])
        name = next(name for name in DTYPES if DTYPES[name] == promoted)
        self.let(f"{x} + {cast(self.fitting(dtype, x.shape), dtype)}", name, x.shape)

    def inexact(self):
        x, dtype = self.pick(), self.dtype()
        if dtype in COMPLEX:
            y = self.fitting(dtype, x.shape)
            return self.let(f"{whole(x, dtype)} / ({whole(y, dtype)} + 3)", dtype, x.shape, INEXACT)
        dtype = dtype if dtype in FLOATS else "f32"
        self.let(f"{self.one(*FUNCTIONS)}({cast(x, dtype)})", dtype, x.shape, INEXACT)

    def reduce(self):
        x, axis = self.with_axis()
        names = ["sum", "sum", "sum", "prod", "any", "all"]
        name = self.one(*names, *["max", "min", "argmax", "argmin", "mean"] * (x.dtype not in COMPLEX))
        axes = [axis] if "arg" in name else sorted({axis, self.one(axis, self.rng.randrange(len(x.shape)))})
        axes, written = (range(len(x.shape)), None) if self.chance(0.2) else (axes, axes if axes[1:] else axis)
        keep = self.chance(0.35)
        shape = ["1" if k in axes else dim for k, dim in enumerate(x.shape) if keep or k not in axes]
        operand, dtype, options, after = x, x.dtype, f"axis={written}, keepdims={keep}", ""
        if name == "mean":
            dtype = dtype if dtype in FLOATS else "f32"
            operand = whole(x, dtype)
        elif name == "sum":
            operand, dtype = whole(x, dtype), summed(dtype)
        elif name == "prod":
            dtype = "f32" if dtype in COMPLEX else dtype
            operand, dtype = f"sign({cast(x, dtype)})" if dtype in FLOATS else x, summed(dtype)
        elif name in ("max", "min"):
            options += ", initial=1" * self.chance(0.5)
            after = " + 0.0" * (dtype in FLOATS)
        else:
            dtype = "i64" if "arg" in name else "bool"
        self.let(f"{name}({operand}, {options}){after}", dtype, shape)

    def order(self):
        x, axis = self.with_axis(real=True)
        match self.one("sort", "argsort", "cumsum", "cumsum", "top_k", "searchsorted", "nonzero"):
            case "sort":
                self.let(f"sort({x}, axis={axis})", x.dtype, x.shape, x.kind)
            case "argsort":
                self.let(f"argsort({x}, axis={axis})", "i64", x.shape)
            case "cumsum":
                self.let(f"cumsum({whole(x, x.dtype)}, axis={axis})", summed(x.dtype), x.shape)
            case "top_k":
                which, k = self.one(0, 1), f"min({self.count()}, {x.shape[axis]})"
                shape = put(x.shape, axis, AT_MOST + "3")
                self.let(f"top_k({x}, {k}, axis={axis})[{which}]", (x.dtype, "i64")[which], shape)
            case "searchsorted":
                self.let(f"searchsorted(sort({cast(self.pick(), x.dtype)}, axis=None), {x})", "i64", x.shape)
            case "nonzero":
                self.let(f"nonzero({x})[{axis}]", "i64", [AT_MOST + " * ".join(x.shape)])

    def matmul(self):
        x, columns = self.pick(1), self.one((), (self.dim(),), (self.dim(),))
        batch = x.shape[:-2] if columns and self.chance(0.5) else ()
        y = self.fitting(x.dtype, (*batch, x.shape[-1], *columns), stretch=False)
        self.work.append((x.shape + columns, self.trips))
        self.let(f"{whole(x, x.dtype)} @ {whole(y, x.dtype)}", x.dtype, x.shape[:-1] + columns)

    def move(self):
        x, axis = self.with_axis(kinds=MOVABLE)
        shape, dim, rank = x.shape, x.shape[axis], len(x.shape)
        match self.one("transpose", "transpose", "merge", "swap", "flip", "roll", "broadcast", "tile", "repeat", "pad"):
            case "transpose":
                axes = self.rng.sample(range(rank), rank)
                text, shape = f"transpose({x}, {axes})", [shape[k] for k in axes]
            case "merge":
                shape = (*shape[:axis], f"({' * '.join(shape[axis : axis + 2])})", *shape[axis + 2 :])
                text = f"reshape({x}, {listed(put(shape, axis, -1) if self.chance(0.2) else shape)})"
            case "swap":
                shape = self.rng.sample([*shape, *["1"] * (rank == 1)], max(rank, 2))
                text = f"reshape({x}, {listed(shape)})"
            case "flip":
                text = f"flip({x}, {self.one(axis, None)})"
            case "roll":
                text = f"roll({x}, {self.integer()}, {self.one(axis, axis, None)})"
            case "broadcast":
                shape = put(shape, axis, self.dim(), dim)
                text = f"broadcast_to(expand_dims({x}, {axis}), {listed(shape)})"
            case "tile":
                text = f"tile({x}, {listed(put('1' * rank, axis, self.count()))})"
                shape = put(shape, axis, f"{AT_MOST}{dim} * 3")
            case "repeat":
                text, shape = f"repeat({x}, {self.count()}, {axis})", put(shape, axis, f"{AT_MOST}{dim} * 3")
            case "pad":
                widths = listed(put(["(0, 0)"] * rank, axis, f"({self.count()}, {self.count()})"))
                mode = self.one("", "constant_values=1", "", 'mode="edge"', 'mode="reflect"', 'mode="wrap"')
                text, shape = f"pad({x}, {widths}, {mode})", put(shape, axis, f"{AT_MOST}{dim} + 6")
        self.let(text, x.dtype, shape, x.kind)

    def join(self):
        x, axis = self.with_axis()
        is_stack = self.chance(0.3)
        dims = [x.shape[axis] if is_stack or self.chance(0.5) else self.dim() for _ in range(self.one(1, 1, 2))]
        parts = [x, *(self.operand(x.dtype, put(x.shape, axis, dim), stretch=False) for dim in dims)]
        self.rng.shuffle(parts)
        joined = (str(len(parts)), x.shape[axis]) if is_stack else (f"({' + '.join([x.shape[axis], *dims])})",)
        self.let(f"{'stack' if is_stack else 'concat'}({listed(parts)}, {axis})", x.dtype, put(x.shape, axis, *joined))

    def index(self):
        x = self.pick(1, MOVABLE)
        subscript, shape = self.subscript(x)
        self.let(f"{x}{subscript}", x.dtype, shape, x.kind)

    def window(self, x):
        """A dynamic slice of x."""
        sizes = [self.one(dim, f"min({dim}, {self.count()})", f"{dim} // 2") for dim in x.shape]
        shape = [dim if size == dim else AT_MOST + dim for size, dim in zip(sizes, x.shape)]
        starts = listed(self.limit() for _ in x.shape)
        return self.let(f"dynamic_slice({x}, {starts}, {listed(sizes)})", x.dtype, shape, x.kind)

    def gather(self):
        x, axis = self.with_axis(kinds=MOVABLE)
        dim, batch, rank = x.shape[axis], self.shape(), len(x.shape)
        match self.one("take", "take", "along", "gather", "gather_nd", "window", "window"):
            case "take":
                mode = self.one("raise", "clip", "wrap")
                ids = self.indices(dim, batch) if mode == "raise" else self.operand(self.one(*INTEGERS), batch, False)
                text, shape = f'take({x}, {ids}, axis={axis}, mode="{mode}")', put(x.shape, axis, *batch)
            case "along":
                shape = put(x.shape, axis, self.dim())
                text = f"take_along_axis({x}, {self.indices(dim, shape)}, {axis})"
            case "gather":
                ids, shape = self.operand(self.one(*INTEGERS), batch, False), (*batch, *put(x.shape, axis))
                text = (
                    f"gather({x}, {ids}, offset_dims={list(range(len(batch), len(batch) + rank - 1))}, "
                    f"collapsed_slice_dims=[{axis}], start_index_map=[{axis}], index_vector_dim={len(batch)}, "
                    f"slice_sizes={listed(put(x.shape, axis, 1))})"
                )
            case "gather_nd":
                ids = listed(self.indices(dim, batch) for dim in x.shape[: axis + 1])
                text, shape = f"gather_nd({x}, stack({ids}, -1))", batch + x.shape[axis + 1 :]
            case "window":
                return self.window(x)
        self.let(text, x.dtype, shape, x.kind)

    def band(self):
        x, flipped = self.pick(2), self.chance(0.3)
        shape = (*x.shape[:-2], x.shape[-1], x.shape[-2]) if flipped else x.shape
        options = f"transpose={flipped}, fill={self.one('False', self.literal(x.dtype))}"
        self.let(f"band_part({x}, {self.limit()}, {self.limit()}, {options})", x.dtype, shape)
