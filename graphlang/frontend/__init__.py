"""Syntax tree to Graph. Literals, dims and helper graphs are worked out here, and leave no nodes of their own."""

from graphlang.frontend.module import Module, build_graph

__all__ = ["Module", "build_graph"]
