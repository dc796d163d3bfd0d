"""The stages that can be drawn: the source, the graph after each pass, and the kernels."""

from graphlang.ir.graph import Graph
from graphlang.rewriting.passes import PASSES, run_passes
from graphlang.view.kernels import sketch_kernels
from graphlang.view.listings import Listing
from graphlang.view.picture import Picture
from graphlang.view.sketch import sketch_graph

SOURCE, KERNELS = "source", "kernels"
STAGES = [SOURCE, *PASSES, KERNELS]


def picture_at(graph: Graph, stage: str) -> Picture:
    if stage == KERNELS:
        return sketch_kernels(Listing(run_passes(graph)))[0]
    return sketch_graph(Listing(graph if stage == SOURCE else run_passes(graph, stage)))
