"""Tests rules and rewrite steps on the reference engine."""
