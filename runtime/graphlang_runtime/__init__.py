"""The kernel IR and the devices that run it. Knows nothing of graphs, sizes or source text."""
