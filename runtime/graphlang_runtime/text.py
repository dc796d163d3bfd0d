"""The kernel IR as readable text, in a Python-like notation."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from graphlang_runtime import program as p
from graphlang_runtime.expr import Expr, walk

# Each operator with its precedence.
INFIX = {
    "or": ("|", 1),
    "xor": ("^", 2),
    "and": ("&", 3),
    "lt": ("<", 0),
    "le": ("<=", 0),
    "eq": ("==", 0),
    "ne": ("!=", 0),
    "shl": ("<<", 4),
    "shr": (">>", 4),
    "add": ("+", 5),
    "sub": ("-", 5),
    "mul": ("*", 6),
    "div": ("/", 6),
    "rem": ("%", 6),
}
INLINE_WIDTH = 60


class Writer:
    """Names a value that is shared or long, in the outermost loop where it can be computed."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self.names: dict[Expr, str] = {}
        self.taken: Counter[str] = Counter()
        self.texts: dict[Expr, str] = {}
        self.uses: Counter[Expr] = Counter()

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    @contextmanager
    def indented(self, heading: str) -> Iterator[None]:
        self.line(f"{heading}:")
        texts = dict(self.texts)
        self.depth += 1
        yield
        self.depth -= 1
        self.texts = texts

    def fresh(self, name: str) -> str:
        self.taken[name] += 1
        return name if self.taken[name] == 1 else f"{name}_{self.taken[name]}"

    def name(self, value: Expr, text: str) -> None:
        self.texts[value] = self.fresh("v")
        self.line(f"{self.texts[value]} = {text}")

    def expression(self, root: Expr) -> str:
        for e in walk([root], self.operands):
            if e in self.texts:
                continue
            if e.op == "reduce":
                self.reduction(e)
                continue
            text = self.operation(e)
            if e.args and e is not root and (len(text) > INLINE_WIDTH or (self.uses[e] > 1 and len(text) > 12)):
                self.name(e, text)
            else:
                self.texts[e] = text
        return self.texts[root]

    def operands(self, e: Expr) -> tuple[Expr, ...]:
        return () if e in self.texts or e.op == "reduce" else e.args

    def operation(self, e: Expr) -> str:
        args = [self.texts[arg] for arg in e.args]
        if e.op == "var":
            return self.names.get(e) or self.names.setdefault(e, self.fresh(e.attr))
        if e.op == "const":
            return str(bool(e.attr)) if e.dtype.kind == "b" else str(e.dtype.numpy.type(e.value))
        if e.op == "load":
            return f"{args[0]}[{args[1]}]"
        if e.op == "xor" and e.dtype.kind == "b" and e.args[1].value:
            return f"not({args[0]})"
        if e.op in INFIX:
            sign, level = INFIX[e.op]
            for side, arg in enumerate(e.args):
                if " " in args[side] and arg.op in INFIX and INFIX[arg.op][1] < level + side:
                    args[side] = f"({args[side]})"
            return f" {sign} ".join(args)
        name = {"cast": e.dtype.name, "bitcast": f"bits_as_{e.dtype}", "overflows": f"{e.attr}_overflows"}.get(e.op)
        return f"{name or (e.attr if isinstance(e.attr, str) else e.op)}({', '.join(args)})"

    def hoist(self, roots: list[Expr], unbound: set[Expr]) -> None:
        for e in walk(roots, lambda e: self.operands(e) if e.free & unbound else ()):
            if e.reads_memory and not e.free & unbound and e not in self.texts and " " in (text := self.expression(e)):
                self.name(e, text)

    def reduction(self, e: Expr) -> None:
        count, item, identity, combine = e.args
        counter, total, next_item = e.attr
        self.hoist([item], {counter})
        name = self.expression(total)
        self.line(f"{name} = {self.expression(identity)}")
        with self.indented(f"for {self.expression(counter)} in range({self.expression(count)})"):
            self.texts[next_item] = text = self.expression(item)
            if " " in text:
                self.name(next_item, text)
            self.line(f"{name} = {self.expression(combine)}")
        self.texts[e] = name

    def array(self, array: p.Array) -> str:
        return f"{self.expression(array.buffer)}: {array.dtype}[{', '.join(map(self.expression, array.shape))}]"

    def view(self, view: p.View) -> str:
        axes = ", ".join(
            f"{self.expression(n)} by {self.expression(step)}" for n, step in zip(view.array.shape, view.strides)
        )
        return f"{self.expression(view.array.buffer)}[from {self.expression(view.offset)}: {axes}]"

    def store(self, store: p.Store) -> None:
        show = self.expression
        guard = "" if store.guard.value else f" if {show(store.guard)}"
        self.line(f"{show(store.address)}[{show(store.index)}] = {show(store.value)}{guard}")

    def loops(self, kernel: p.Kernel, level: int) -> None:
        if level == len(kernel.counters):
            return self.store(kernel.store)
        self.hoist([kernel.store.value], set(kernel.counters[level:]))
        counter, extent = self.expression(kernel.counters[level]), self.expression(kernel.extents[level])
        with self.indented(f"parallel for {counter} in range({extent})"):
            self.loops(kernel, level + 1)

    def block(self, heading: str, block: p.Block) -> None:
        with self.indented(heading):
            for statement in block:
                self.texts = {}
                self.statement(statement)

    def statement(self, statement: p.Statement) -> None:
        show = self.expression
        value = getattr(getattr(statement, "store", statement), "value", None)
        self.uses = Counter(arg for e in walk([value] if value else []) for arg in e.args)
        match statement:
            case p.Assign(target, value):
                self.line(f"{show(target)} = {show(value)}")
            case p.Store():
                self.store(statement)
            case p.If(cond, then, otherwise):
                self.block(f"if {show(cond)}", then)
                if otherwise:
                    self.block("else", otherwise)
            case p.While(cond, body):
                self.block(f"while {show(cond)}", body)
            case p.Kernel(sums_along=along):
                running = f", storing the running sum along {show(along)}" if along else ""
                with self.indented(f"kernel ({', '.join(statement.origins)}){running}"):
                    self.loops(statement, 0)
            case p.Allocate(array):
                self.line(f"allocate {self.array(array)}")
            case p.Release(buffer):
                self.line(f"release {show(buffer)}")
            case p.Swap(first, second):
                self.line(f"swap {show(first)}, {show(second)}")
            case p.Step(name, options, result, operands):
                args = [self.view(operand) for operand in operands] + [f"{k}={v}" for k, v in options.items()]
                self.line(f"{show(result.buffer)} = library.{name}({', '.join(args)})")
            case p.Fail(failure, values):
                self.line(f"fail({', '.join([str(failure), *map(show, values)])})")


def show_program(program: p.Program, writer: Writer | None = None) -> str:
    writer = writer or Writer()
    writer.block(f"program({', '.join(map(writer.array, program.inputs))})", program.body)
    writer.depth = 1
    writer.line(f"return {', '.join(map(writer.array, program.outputs))}")
    return "\n".join(writer.lines) + "\n"
