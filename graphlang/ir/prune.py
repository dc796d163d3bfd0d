"""Dead code: nodes, and values carried by loops and branches, that reach no output and no check."""

from dataclasses import replace

from graphlang.dims import Symbol
from graphlang.ir.node import FOR, IF, NO_VALUE, WHILE, Node, Region

Live = set[Node | Symbol]


def prune(region: Region) -> Region:
    return _prune(region, region.parameters, region.yields, set())


def checks_in(node: Node) -> list[Node]:
    """A composite op's own checks, with what they need."""
    if not node.op.is_composite or not any(inner.op.is_check for inner in node.regions[0].walk()):
        return []
    return prune(Region(nodes=[part for inner in node.regions[0].nodes for part in (*checks_in(inner), inner)])).nodes


def _prune(region: Region, parameters: list[Node], yields: list[Node], live: Live) -> Region:
    live.update(yields)
    kept: list[Node] = []
    for node in reversed(region.nodes):
        if node.op in (FOR, WHILE, IF):
            if not (_holds_a_check(node) or any(_is_used(result, live) for result in node.results)):
                continue
            node = _prune_branch(node, live) if node.op is IF else _prune_loop(node, live)
        elif node.op.is_check or _is_used(node, live):
            for body in node.regions:
                _prune(body, [], body.yields, live)
        else:
            for cond, message, span, op in reversed(node.requires):
                if op and op.is_check:  # an annotation is checked even if its value is not needed
                    kept.append(Node(op, {"cond": cond, "message": message}, NO_VALUE, span))
                    live.update(cond.symbols)
            continue
        kept.append(node)
        _use(node, live)
    return Region(parameters, kept[::-1], yields, region.assumes)


def _use(node: Node, live: Live) -> None:
    live.update(node.args)
    for owner in (node, *node.results):
        for size in owner.sizes:
            live.update(size.symbols)


def _is_used(node: Node, live: Live) -> bool:
    return node in live or any(symbol in live for symbol, _ in node.binds)


def _holds_a_check(node: Node) -> bool:
    """A composite op's own checks do not count: they go when it does."""
    return any(
        inner.op.is_check
        or any(r.op and r.op.is_check for r in inner.requires)
        or (not inner.op.is_composite and _holds_a_check(inner))
        for region in node.regions
        for inner in region.nodes
    )


def _prune_branch(node: Node, live: Live) -> Node:
    wanted = [k for k, result in enumerate(node.results) if _is_used(result, live)]
    regions = tuple(_prune(region, [], [region.yields[k] for k in wanted], live) for region in node.regions)
    return replace(node, regions=regions, results=tuple(node.results[k] for k in wanted))


def carrying(loop: Node, positions: list[int], nodes: list[Node]) -> Node:
    """The loop with only some of its carried values, and with `nodes` as its body."""
    (body,) = loop.regions
    counter, carried = body.parameters[: loop.op is FOR], loop.carried
    region = Region(counter + [carried[k] for k in positions], nodes, [body.yields[k] for k in positions], body.assumes)
    operands = loop.operands | {"initial": tuple(loop.operands["initial"][k] for k in positions)}
    return replace(loop, operands=operands, regions=(region,), results=tuple(loop.results[k] for k in positions))


def _prune_loop(node: Node, live: Live) -> Node:
    (body,) = node.regions
    pairs = list(enumerate(zip(node.results, node.carried)))

    def needed() -> list[int]:
        return [k for k, pair in pairs if any(_is_used(value, live) for value in pair) or (node.op is WHILE and k == 0)]

    while True:
        wanted = needed()
        pruned = _prune(body, [], [body.yields[k] for k in wanted], live)
        if needed() == wanted:
            return carrying(node, wanted, pruned.nodes)
