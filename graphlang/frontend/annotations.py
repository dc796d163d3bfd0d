"""Types as written: evaluating them, and matching values against them."""

from collections.abc import Iterator, Sequence

from graphlang.dims import FALSE, TRUE, Cond, Dim, Symbol, plain
from graphlang.errors import suggest
from graphlang.frontend.expressions import Expressions
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node, map_leaves
from graphlang.ir.types import TensorType, promote
from graphlang.ops.checks import require
from graphlang.ops.movement import retype
from graphlang.ops.sizes import size
from graphlang.ops.table import Value
from graphlang.ops.values import adopt, astype, tensor, type_of
from graphlang_grammar import Syntax
from graphlang_runtime.dtypes import DTYPES, DType


def written_dims(written: Syntax) -> tuple[Syntax, ...]:
    return written.items[1].items if written.items[1] else ()


def mentioned_names(syntax: Syntax) -> Iterator[str]:
    if syntax.kind == "name":
        yield syntax.items[0]
    for item in syntax.items[syntax.kind == "call" :]:
        if isinstance(item, Syntax):
            yield from mentioned_names(item)


def _fitted(b: Builder, item: Value, dtype: DType) -> Value:
    """An item of a list, which must fit the list's dtype if it is an integer literal."""
    return adopt(b, item, dtype).operands["value"] if type(item) is int else item


class Annotations(Expressions):
    def dtype(self, written: Syntax) -> DType:
        name = written.items[0]
        if name not in DTYPES:
            short = name.replace("float", "f").replace("uint", "u").replace("int", "i").replace("complex", "c")
            raise self.at(written).error(f"unknown dtype '{name}'{suggest(short, DTYPES)}")
        return DTYPES[name]

    def dim(self, syntax: Syntax) -> Dim:
        value = self.as_size(syntax)
        return size(self.at(syntax), value, "a dim")

    def type(self, written: Syntax) -> TensorType:
        return TensorType(self.dtype(written), tuple(map(self.dim, written_dims(written))))

    def guard(self, syntax: Syntax) -> Cond:
        value = self.as_size(syntax)
        if not isinstance(value, bool | Cond):
            raise self.at(syntax).error("a where clause must be a condition on dims and integer inputs")
        return value if isinstance(value, Cond) else TRUE if value else FALSE

    def match(self, pairs: Sequence[tuple[str, Value, Syntax]], since: int | None = None) -> list[Node]:
        """Checks values against their annotations, and binds the new names in those. `what` names a value in errors."""
        b = self.b
        nodes = [self.with_dtype(*pair) for pair in pairs]
        places = [
            place for node, (_, _, written) in zip(nodes, pairs) for place in zip(written_dims(written), node.dims)
        ]
        for syntax, actual in sorted(places, key=lambda place: place[0].kind != "name"):
            self.solve(syntax, actual)
        matched = []
        for node, (what, _, written) in zip(nodes, pairs):
            start = len(b.current.nodes)
            wanted = self.type(written)
            with self.at(written).operation([node], require):
                for have, want in zip(node.dims, wanted.dims):
                    b.require_equal(have, want, f"{what} is {node.type}, not {wanted}")
                matched.append(retype(b, node, wanted.dims, start if since is None else since))
        return matched

    def with_dtype(self, what: str, value: Value, written: Syntax) -> Node:
        dtype, b = self.dtype(written), self.at(written)
        type_ = type_of(b, value)
        if (
            isinstance(value, list | tuple)
            and promote([TensorType(type_.dtype, (), weak=True), TensorType(dtype, ())]) is dtype
        ):
            value = astype(b, map_leaves(value, lambda leaf: _fitted(b, leaf, dtype)), dtype)
        elif type_.weak and promote([type_, TensorType(dtype, ())]) is dtype:
            value = adopt(b, value, dtype)
        node = tensor(b, value, what)
        if node.dtype is not dtype or node.rank != len(written_dims(written)):
            raise b.error(f"{what} is {node.type}, not {written.span.text}")
        return node

    def solve(self, syntax: Syntax, actual: Dim) -> None:
        """Binds the one new name in `syntax`, if there is one, so that it comes to `actual`."""
        new = [name for name in dict.fromkeys(mentioned_names(syntax)) if name not in self.names]
        if len(new) != 1:
            return
        unknown = Symbol(new[0])
        self.names[unknown.name] = unknown.dim
        factor, rest = self.dim(syntax).split(unknown.dim)
        if not factor.constant or unknown in rest.symbols:
            raise self.at(syntax).error(f"cannot work out {unknown.name} from this dim")
        value = self.b.facts.div(actual - rest, factor)
        if rest != 0:
            require(self.at(syntax), value >= 0, f"{syntax.span.text} cannot be {actual}")
        self.bind(unknown.name, value)

    def bind(self, name: str, value: Value) -> None:
        """What has no name yet takes this one, for messages and printing."""
        if isinstance(value, Dim):
            if isinstance(symbol := value.atom, Symbol) and symbol.anonymous and not self.pinned:
                symbol.name, symbol.anonymous = name, False
            value = plain(value)
        elif isinstance(value, Node) and value.name is None and not self.pinned:
            value.name = name
        self.names[name] = value
