"""Graphs: their nodes, types and text, and how they are built."""
