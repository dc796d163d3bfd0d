"""The meaning of each kind of statement."""

from collections.abc import Iterator

from graphlang.dims import ONE, ZERO, Cond, Dim, equal
from graphlang.errors import CompileError
from graphlang.frontend.annotations import Annotations
from graphlang.frontend.expressions import OPERATORS
from graphlang.ir.builder import BODY_STEPS
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops.control import Values, branch, for_loop, while_loop
from graphlang.ops.indexing import get_item, require_same_kind, set_item
from graphlang.ops.movement import put, stretch
from graphlang.ops.sizes import size
from graphlang.ops.table import Definition, Value
from graphlang.ops.values import astype, describe, tensor, type_of
from graphlang_grammar import Syntax
from graphlang_runtime.dtypes import BOOL

FLAG = "going on"  # the carried condition of a while loop; no name in a file can clash with it
ONLY_IN_LOOP = "is set only inside a loop; give it a value before the loop"


def assigned_names(syntax: Syntax | None) -> Iterator[str]:
    """The names that a statement, a block or an assignment's target sets."""
    if syntax is None or syntax.kind in ("name", "declare"):
        yield from syntax.items[:1] if syntax else ()
    elif syntax.kind in ("assign", "update", "subscript"):
        yield from assigned_names(syntax.items[0])
    elif syntax.kind in ("block", "tuple", "list", "if_", "for_", "while_"):
        for item in syntax.items[{"if_": 1, "for_": 2, "while_": 1}.get(syntax.kind, 0) :]:
            yield from assigned_names(item)


def counters(syntax: Syntax | None) -> Iterator[str]:
    """Those of the loops in a statement or a block."""
    if isinstance(syntax, Syntax) and syntax.kind in ("block", "if_", "for_", "while_"):
        yield from syntax.items[: syntax.kind == "for_"]
        for item in syntax.items:
            yield from counters(item)


class Body(Annotations):
    def run(self, block: Syntax, returns: Syntax | None) -> Value:
        """Runs a graph's body and gives what it returns."""
        if not block.items or block.items[-1].kind != "return_":
            misplaced = next((statement for statement in block.items if statement.kind == "return_"), block)
            raise self.at(misplaced).error("a graph must end with its one return statement")
        self.on_block(block, *block.items[:-1])
        (returned,) = block.items[-1].items
        result = self.value(returned)
        self.at(returned)
        if returns is None:
            return result
        values = list(result) if isinstance(result, tuple) else [result]
        if len(values) != len(returns.items):
            raise self.b.error(f"the graph returns {len(values)} values, but its header says {len(returns.items)}")
        matched = self.match([("the result", value, written) for value, written in zip(values, returns.items)])
        return tuple(matched) if isinstance(result, tuple) else matched[0]

    def on_block(self, syntax: Syntax, *statements: Syntax) -> None:
        for statement in statements:
            self.value(statement)

    def on_return_(self, syntax: Syntax, value: Syntax) -> None:
        raise self.at(syntax).error("return must be the last statement of the graph; there is no early return")

    def on_replace(self, syntax: Syntax, *sides: Syntax) -> None:
        raise self.at(syntax).error("=> belongs at the end of a rule")

    def on_effect(self, syntax: Syntax, expression: Syntax) -> None:
        if expression.kind == "name" and expression.items[0] in ("break", "continue"):
            raise self.at(syntax).error(f"there is no {expression.items[0]}; put the condition in a while or an if")
        if self.value(expression) is None:
            return
        # A graph may be called for its checks.
        if expression.kind != "call" or isinstance(self.functions.get(expression.items[0].items[-1]), Definition):
            raise self.at(syntax).error("this value is not used; ops never change their operands")

    def on_assert_(self, syntax: Syntax, test: Syntax, message: Syntax | None) -> None:
        if test.kind == "logical" and test.items[1] == "and":  # in turn, so that each part is a fact of its own
            for part in test.items[::2]:
                self.on_assert_(syntax, part, message)
            return
        cond, text = self.value(test), self.value(message) if message else f"assertion failed: {test.span.text}"
        OPS["assert"](self.at(syntax), cond, text)

    def on_declare(self, syntax: Syntax, name: str, written: Syntax, expression: Syntax) -> None:
        start = len(self.b.current.nodes)
        self.bind(name, self.match([(f"'{name}'", self.value(expression), written)], start)[0])

    def on_assign(self, syntax: Syntax, target: Syntax, expression: Syntax) -> None:
        self.store(target, self.value(expression), syntax)

    def store(self, target: Syntax, value: Value, statement: Syntax, combine: Definition | None = None) -> None:
        if target.kind == "name":
            if target.items[0] in ("True", "False", "None"):
                raise self.at(target).error(f"cannot assign to {target.items[0]}")
            self.bind(target.items[0], value)
        elif target.kind in ("tuple", "list"):
            b = self.at(statement)
            if isinstance(value, Node) and value.rank and value.dims[0] == len(target.items):
                value = [get_item(b, value, [k]) for k in range(len(target.items))]
            if not isinstance(value, list | tuple) or len(value) != len(target.items):
                found = f"{len(value)} values" if isinstance(value, list | tuple) else describe(value)
                raise b.error(f"cannot unpack {found} into {len(target.items)} names")
            for inner, item in zip(target.items, value):
                self.store(inner, item, statement)
        elif target.kind == "subscript":
            owner, items = self.value(target.items[0]), self.subscript_items(target)
            b = self.at(statement)
            k = items[0] if len(items) == 1 else None
            if isinstance(owner, list) and type(k) is int and -len(owner) <= k < len(owner):
                item = combine(b, owner[k], value) if combine else value
                changed = self.bounded(statement, list(put(owner, k % len(owner), item)))
                return self.store(target.items[0], changed, statement)
            if isinstance(owner, list) or self.was_list(owner):
                require_same_kind(b, type_of(b, value).dtype, type_of(b, owner).dtype)
            changed = set_item(b, tensor(b, owner, "what is indexed"), items, value, combine)
            self.store(target.items[0], changed, statement)
        else:
            raise self.at(target).error("cannot assign to this")

    def on_update(self, syntax: Syntax, target: Syntax, sign: str, expression: Syntax) -> None:
        if target.kind == "subscript":
            return self.store(target, self.value(expression), syntax, OPERATORS[sign[:-1]])
        old = self.value(target)
        new = self.operate(syntax, sign[:-1], old, self.value(expression))
        if isinstance(old, Node) and old.rank and not old.type.weak:  # an array keeps its type, as in NumPy
            b = self.b
            require_same_kind(b, new.dtype, old.dtype)
            with b.operation([old, new]):
                new = stretch(b, astype(b, new, old.dtype), old.dims, f"cannot store {new.type} in {old.type}")
        self.store(target, new, syntax)

    def assigned_in(self, syntax: Syntax) -> Values:
        """The present values of the names that a statement sets, for those that have one."""
        names = sorted(self.names.keys() & assigned_names(syntax))
        return {name: self.names[name] for name in names if not isinstance(self.names[name], CompileError)}

    def note_lists(self, tensors: Values, written: Values) -> None:
        for name, node in tensors.items():
            old = written.get(name)
            if isinstance(node, Node) and (isinstance(old, list | tuple) or self.was_list(old)):
                self.b.lists.add(node)

    def nested(self, block: Syntax | None, start: Values) -> "Body":
        self.b.spend(0 if self.pinned else BODY_STEPS)
        self.note_lists(start, self.names)
        inner = Body(self.b, self.functions, self.names | start, self.pinned)
        if block:
            inner.value(block)
        return inner

    def finish(self, syntax: Syntax, results: Values, reason: str) -> None:
        """A name that a loop or branch sets but gives no result for holds an error, which using it raises."""
        self.note_lists(results, self.names)
        for name in assigned_names(syntax):
            self.names[name] = results.get(name, CompileError(f"'{name}' {reason}"))
        for name in set(counters(syntax)) - results.keys():
            self.names[name] = CompileError(f"'{name}' is a loop's counter, and ends with the loop")

    def on_for_(self, syntax: Syntax, counter: str, over: Syntax, block: Syntax) -> None:
        if over.kind != "call" or over.items[0].items != ("range",) or not 2 <= len(over.items) <= 4:
            raise self.at(over).error("a for loop runs over range(stop) or range(start, stop, step)")
        if any(item.kind == "keyword" for item in over.items):
            raise self.at(over).error("range takes no keywords")
        values = [self.value(item) for item in over.items[1:]]
        bounds = [size(self.at(over), value, "a bound of range") for value in values]
        start, stop, step = (ZERO, bounds[0], ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
        if step == 0:
            raise self.b.error("the step of range cannot be zero")
        OPS["require"](self.b, ~equal(step, 0), "the step of range cannot be zero")

        def body(trip: Dim, carried: Values) -> Values:
            return self.nested(block, {**carried, counter: start + step * trip}).names

        initial = {name: value for name, value in self.assigned_in(block).items() if name != counter}
        count, plain = self.b.facts.ceil_div(stop - start, step), (start, step) == (ZERO, ONE)
        results = for_loop(self.b, count, initial, body, counter if plain else f"{counter}_trip")
        self.finish(syntax, results, ONLY_IN_LOOP)

    def on_while_(self, syntax: Syntax, test: Syntax, block: Syntax) -> None:
        initial = self.assigned_in(block)
        first = astype(self.b, self.truth(test), BOOL)
        flag = test.items[0] if test.kind == "name" and test.items[0] in initial else FLAG
        if flag != FLAG and not (isinstance(old := initial[flag], Node) and old.dtype is BOOL and not old.rank):
            flag = FLAG

        def body(carried: Values) -> Values:
            known = self.nested(None, carried).truth(test)
            if isinstance(known, Cond) and not any(node.binds or node.results for node in self.b.current.nodes):
                self.b.current.assumes, self.b.facts = known, self.b.facts.assume(known)
            inner = self.nested(block, carried)
            return inner.names | ({FLAG: astype(self.b, inner.truth(test), BOOL)} if flag == FLAG else {})

        results = while_loop(self.at(test), {flag: first} | initial, body)
        if flag == FLAG:
            results[FLAG].name = "going"
        self.finish(syntax, results, ONLY_IN_LOOP)

    def on_if_(self, syntax: Syntax, test: Syntax, then: Syntax, otherwise: Syntax | None) -> None:
        cond = self.truth(test)
        if isinstance(cond, Cond) and cond.constant is not None:
            if chosen := then if cond.constant else otherwise:
                self.value(chosen)
            return

        lists: Values = {}

        def outcome(block: Syntax | None) -> Values:
            values = self.nested(block, {}).assigned_in(syntax)
            lists.update({name: value for name, value in values.items() if isinstance(value, list | tuple)})
            return values

        results = branch(self.at(test), cond, [lambda: outcome(then), lambda: outcome(otherwise)])
        self.note_lists(results, lists)
        self.finish(syntax, results, "is not set in every branch")
