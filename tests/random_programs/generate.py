"""Statements that change a value, control flow, and whole programs."""

import contextlib
import re

from .operands import AT_MOST, cast, listed, whole
from .program import ANY, INEXACT, SMALL, Program
from .values import Values, put

COMPUTING = {
    "elementwise": 8,
    "convert": 3,
    "inexact": 1,
    "reduce": 5,
    "order": 2,
    "matmul": 1,
    "move": 6,
    "join": 2,
    "index": 5,
    "gather": 3,
    "band": 1,
}
CHANGING = {"alias": 2, "assign": 2, "swap": 1, "store": 6, "store_window": 1}
CONTROL = {"for_": 3, "while_": 1, "if_": 2, "map_": 3, "fold": 1, "grow": 1}


def generate(seed):
    return Generator(seed).program(seed)


class Generator(Values):
    carried = ()  # the values from outside the current block, which it must change to have any effect

    def program(self, seed):
        tables = self.one([COMPUTING], [COMPUTING, CHANGING], *[[COMPUTING, CHANGING, CONTROL]] * 3)
        length = self.rng.randint(3, 14)
        while len(self.lines) < length:
            self.statement(self.one(*tables))
        # Whatever is not returned or read is not computed, so return the values that were written last.
        text = "\n".join(line for line in self.lines if ".shape[" not in line)
        values = [x for x in self.scope if x.kind != SMALL]
        written = [x for x in values if re.search(rf"^ *(\w+, )?{x}\b(?!.*\n(?s:.*)\b{x}\b)|^ +{x}\b", text, re.M)]
        outputs = written[-5:] + self.rng.choices(values, k=self.one(0, 1, 2) if written else 2)
        donate = [x.name for x in self.inputs if self.chance(0.7)] if self.chance(0.3) else []
        return Program(seed, self.inputs, self.lines, outputs, donate, self.variables, self.bounds, self.work)

    def statement(self, table):
        getattr(self, self.rng.choices(list(table), table.values())[0])()

    def target(self, rank=0):
        """A value to change. Only one of which nothing is known may be, as a loop reads it again."""
        options = [x for x in self.carried if len(x.shape) >= rank]
        return self.one(*options) if options and self.chance(0.85) else self.pick(rank, kinds=[ANY])

    def alias(self):
        """Keeps an old value alive past an update, or gives an update a fresh start."""
        x = self.target()
        self.let(self.one(x, x, x, f"zeros_like({x})", f"ones_like({x})", f"flip({x})"), x.dtype, x.shape)

    def assign(self):
        x = self.target()
        y = self.one(x.name, self.operand(x.dtype, x.shape, stretch=False))
        self.emit(f"{x} = {y if self.chance(0.2) else self.formula(y, x.dtype, x.shape)}")

    def swap(self):
        x = self.target()
        others = [y for y in self.scope if y != x and y[1:] == x[1:]]
        y = self.one(*others) if others else self.let(self.formula(x, x.dtype, x.shape), x.dtype, x.shape)
        self.emit(f"{x}, {y} = {y}, {self.one(x, self.formula(x, x.dtype, x.shape))}")

    def store(self):
        x = self.target(1)
        subscript, shape = self.subscript(x)
        old = self.let(f"{x}{subscript}", x.dtype, shape)
        value = self.one(self.operand(x.dtype, old.shape), self.formula(old, x.dtype, old.shape), f"flip({old})")
        sign = self.one("=", "=", "=", "+=", "+=", "|=" if x.dtype == "bool" else "-=")
        if sign != "=" and old.shape and self.chance(0.5):
            value = whole(self.fitting(x.dtype, old.shape), x.dtype)
        self.emit(f"{x}{subscript} {sign} {value}")

    def store_window(self):
        x = self.target(1)
        old = self.window(x)
        update = self.one(old, self.formula(old, x.dtype, old.shape))
        self.emit(f"{x} = dynamic_update_slice({x}, {update}, {listed(self.limit() for _ in x.shape)})")

    @contextlib.contextmanager
    def block(self, header, trips="1", counters=()):
        saved = self.counters, self.trips, self.carried
        outer = set(self.scope)
        self.carried = [x for x in self.scope if x.kind == ANY][-3:]
        self.counters, self.trips = self.counters | dict(counters), (*self.trips, trips)
        self.work.append(((), self.trips))
        if header == "else":
            self.lines[-1] += " else {"
        else:
            self.emit(f"{header} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self.emit("}")
        self.scope = [x for x in self.scope if x in outer or x in self.inputs]
        self.counters, self.trips, self.carried = saved

    def body(self):
        for _ in range(self.one(0, 1, 1, 2, 3)):
            self.statement(self.one(COMPUTING, COMPUTING, CHANGING, CONTROL if self.depth < 3 else CHANGING))
        self.one(self.assign, self.assign, self.store, self.store, self.store, self.swap, self.store_window)()

    def over(self, dim):
        """A loop whose counter is an index into `dim`."""
        i = self.fresh("j")
        bounds = self.one(dim, dim, dim, dim, f"1, {dim}", f"{dim} - 1, -1, -1", f"0, {dim}, 2")
        return i, self.block(f"for {i} in range({bounds})", dim, {i: dim})

    def for_(self):
        if self.chance(0.7):
            _, block = self.over(self.one(*self.target(1).shape))
        else:
            i, bounds = self.fresh("j"), self.one(self.count(), f"{self.count()}, {self.count()}, {self.step()}")
            block = self.block(f"for {i} in range({bounds})", "3", {i: None})
        with block:
            self.body()

    def condition(self):
        if self.chance(0.5):
            return f"({self.integer()} {self.one('<', '>=', '==', '!=')} {self.integer()})"
        return f"{self.one('any', 'all')}({self.mask(self.pick().shape)})"

    def while_(self):
        i, limit = self.fresh("j"), self.one("3", self.dim())
        test = f"({i} < {limit} - 1)" + (f" & {self.condition()}" if self.chance(0.5) else "")
        with self.block(f"{i} = -1; while {test}", limit, {i: limit}):
            self.lines[-1] += f" {i} += 1"  # on the header's line, so that shrinking cannot make the loop endless
            self.body()

    def if_(self):
        if self.chance(0.25):  # a value whose size depends on the branch
            x, name = self.pick(1), self.fresh("v")
            for header in (f"if {self.condition()}", "else"):
                with self.block(header):
                    self.emit(f"{name} = {self.one(x, f'{x}[{self.slice()}]')}")
            return self.declare(name, x.dtype, put(x.shape, 0, AT_MOST + x.shape[0]))
        for header in (f"if {self.condition()}", "else")[: self.one(1, 2)]:
            with self.block(header):
                self.body()

    def map_(self):
        """`y[i] = f(x[i])`, and its near misses, which read what an earlier trip wrote."""
        x, axis = self.with_axis(kinds=[ANY])
        y = x if self.chance(0.3) else self.let(self.one(x, f"zeros_like({x})"), x.dtype, x.shape)
        with contextlib.ExitStack() as loops:
            written, read, shape = [":"] * len(x.shape), [":"] * len(x.shape), list(x.shape)
            for k in sorted({axis, self.one(axis, 0)}, reverse=True):
                i, block = self.over(shape.pop(k))
                loops.enter_context(block)
                written[k], read[k] = (self.one(i, self.position(x.shape[k])) for _ in range(2))
            self.let(f"{self.one(x, x, y)}{listed(read)}", x.dtype, shape)
            for _ in range(self.one(0, 1, 2)):
                self.statement(COMPUTING)
            last = next(v for v in reversed(self.scope) if v.shape == tuple(shape) and v.kind != INEXACT)
            self.emit(
                f"{y}{listed(written)} {self.one('=', '=', '+=')} {self.formula(cast(last, x.dtype), x.dtype, shape)}"
            )

    def fold(self):
        """A carried value, which starts weak if it is a scalar."""
        x = self.pick(1)
        start = "False" if x.dtype == "bool" else "1"
        name, shape = self.fresh("v"), x.shape[1:]
        self.emit(f"{name} = {f'ones({listed(shape)}, {x.dtype})' if shape else start}")
        i, block = self.over(x.shape[0])
        with block:
            row = self.let(f"{x}[{i}]", x.dtype, shape)
            self.emit(f"{name} = {name} + ({self.formula(row, x.dtype, shape)})")
        self.declare(name, x.dtype, shape)

    def grow(self):
        """A carried tensor whose size changes."""
        x, name = self.pick(1), self.fresh("v")
        self.emit(f"{name} = {self.one(x, f'{x}[:0]')}")
        _, block = self.over(trips := self.dim())
        shape = put(x.shape, 0, f"{AT_MOST}{x.shape[0]} + {trips}")
        with block:
            now = self.declare(name, x.dtype, shape)
            self.scope.pop()  # nothing else may change it, or its size would be stale
            now = self.let(self.one(now, self.formula(now, x.dtype, now.shape)), x.dtype, now.shape)
            self.statement(self.one(COMPUTING, CHANGING))
            row = self.operand(x.dtype, put(x.shape, 0, "1"), stretch=False)
            grown = self.one(f"concat([{now}, {row}])", f"concat([{row}, {now}])")
            self.emit(f"{name} = {self.one(grown, grown, f'{grown}[-3:]', f'{now}[{self.slice()}]')}")
        self.declare(name, x.dtype, shape)
