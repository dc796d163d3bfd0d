"""All that machine code depends on, besides the graph."""

from typing import NamedTuple

Strides = tuple[tuple[str, tuple[int | None, ...]], ...]


class Target(NamedTuple):
    """`fixed` names the inputs that are constants. `strides` has those of some inputs, in elements, or None for any."""

    device: str = "cpu"
    donate: tuple[str, ...] = ()
    sizes: tuple[tuple[str, int], ...] = ()
    fixed: tuple[str, ...] = ()
    strides: Strides = ()


CPU = Target()
