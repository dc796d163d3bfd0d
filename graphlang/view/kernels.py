"""The last stage: a lowered graph with its nodes grouped by kernel. A node that several compute is drawn in each."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from graphlang.fuse.buffers import Work
from graphlang.fuse.program import fuse
from graphlang.ir.node import NO_VALUE, Node
from graphlang.ops.movement import broadcast_to
from graphlang.view.listings import Listing, ProgramListing
from graphlang.view.picture import Picture
from graphlang.view.sketch import Sketch
from graphlang_runtime import program as p

TITLES = {p.Kernel: "kernel", p.Step: "library call", p.Assign: "reduction"}
CHECK = "check"
MAX_REPEATS = 1000  # nodes drawn again; after that, a node is drawn only in the first kernel that computes it


def with_titles(work: Iterable[Work]) -> Iterator[tuple[str, Work]]:
    """Numbers `work`, which is in the order of the program. `profile` shows the same titles."""
    numbers = count(1)
    for item in work:
        yield CHECK if item.nodes[0].type is NO_VALUE else f"{TITLES[type(item.statement)]} {next(numbers)}", item


class _KernelSketch(Sketch):
    def __init__(self, listing: Listing, work: list[Work], program: ProgramListing) -> None:
        super().__init__(listing)
        self.program = program
        nodes = list(listing.graph.body.walk())
        self.position = {node: k for k, node in enumerate(nodes)}
        # A loop's results and the values that it carries are known to a kernel, but only statements are drawn.
        self.statement_of = {
            value: node
            for node in nodes
            for value in (node, *node.results, *(value for region in node.regions for value in region.parameters))
        }
        self.bodies = {node: set(node.regions[0].nodes) for node in nodes if node.regions}
        self.fused: set[Node] = set()
        self.computed = {node for item in work for node in item.nodes}
        self.ending_at: dict[Node | None, list[tuple[str, Work, list[Node]]]] = {}
        spare = MAX_REPEATS
        for title, item in with_titles(sorted(work, key=lambda item: program.excerpts[id(item.statement)].start)):
            owner, members = item.nodes[0], self.members(item)
            repeated = self.fused.intersection(members[:-1])
            if (spare := spare - len(repeated)) < 0:
                members = [node for node in members if node not in repeated]
            self.fused.update(members)
            last = members[-1] if members else self.statement_of.get(owner)
            self.ending_at.setdefault(last, []).append((title, item, members))
        self.in_kernel = False

    def members(self, item: Work) -> list[Node]:
        """Its statements in order. A loop is one of them only if it is a map, whose body is then fused too."""
        statements = {self.statement_of[node] for node in item.nodes if node in self.statement_of}
        maps = {node for node in statements if not statements.isdisjoint(self.bodies.get(node, ()))}
        own = maps | {node for node in statements if not node.regions}
        starts = {start for node in maps for start in node.operands["initial"]}
        own |= {start for start in starts - self.computed if start.op is broadcast_to}  # a fill that the map covers
        return sorted(own.difference(*(self.bodies[node] for node in maps)), key=self.position.__getitem__)

    def nodes(self, nodes: Sequence[Node]) -> None:
        if self.in_kernel:
            return super().nodes(nodes)
        self.kernels(None)
        for node in nodes:
            if node not in self.fused:
                self.node(node)
            self.kernels(node)

    def kernels(self, last: Node | None) -> None:
        for title, item, members in self.ending_at.pop(last, ()):
            with self.inside("kernel", title, excerpt=self.program.excerpts[id(item.statement)]):
                self.in_kernel = True
                self.nodes(members)
                self.in_kernel = False
                owner = item.nodes[0]
                if not members and title == CHECK:  # of the sizes in a map, which reads no tensor
                    self.box("check", "every trip", self.printer.expressions[owner], at=owner)
                elif not members:  # it gives an input or a carried value a buffer of its own
                    self.feed(self.box("move", "copy", at=owner), owner)


def sketch_kernels(listing: Listing) -> tuple[Picture, list[str]]:
    """The picture, and the program as text."""
    fused = fuse(listing.graph)
    program = ProgramListing(fused.program)
    return _KernelSketch(listing, fused.work, program).graph(listing.graph), program.lines
