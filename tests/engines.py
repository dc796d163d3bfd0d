"""Runs one graph in every way that must agree."""

import functools
import os

import numpy as np
import pytest

import graphlang as gl


def compile(graph, **options):
    """For the device under test: GRAPHLANG_TEST_DEVICE is cpu, cuda, or simulated."""
    device = os.environ.get("GRAPHLANG_TEST_DEVICE", "cpu")
    if device == "simulated":
        import simulated_gpu

        return simulated_gpu.compile(graph, **options)
    return gl.compile(graph, device, **options)


def main(parameters, body):
    return f"graph main({parameters}) {{\n  {body}\n}}\n"


def assert_same(got, want, rtol=0.0, atol=0.0):
    """Dtype, shape and values. With no tolerance, the sign of zero too."""
    if isinstance(want, tuple):
        assert isinstance(got, tuple) and len(got) == len(want)
        for pair in zip(got, want):
            assert_same(*pair, rtol, atol)
        return
    want = np.asarray(want)
    assert isinstance(got, np.ndarray)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, want)
    got, want = (array.astype(complex if want.dtype.kind == "c" else float) for array in (got, want))
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    if not (rtol or atol):
        np.testing.assert_array_equal(np.signbit(got.real)[want == 0], np.signbit(want.real)[want == 0])


class Engines:
    """The reference on the source, the reference on the printed and reparsed rewriting, and the compiled engine."""

    def __init__(self, source, folder=None):
        self.graph = gl.parse(source, folder=folder)
        self.text = str(gl.rewrite(self.graph))
        self.calls = {
            "reference": functools.partial(gl.evaluate, self.graph),
            "rewritten": functools.partial(gl.evaluate, gl.parse(self.text, folder=folder)),
            "compiled": compile(self.graph),
        }

    def check(self, *inputs, want, rtol=0.0, atol=0.0):
        before = [np.array(value).tobytes() for value in inputs]
        for name, call in self.calls.items():
            try:
                assert_same(call(*inputs), want, rtol, atol)
                assert [np.array(value).tobytes() for value in inputs] == before, "an input was changed"
            except Exception as error:
                error.add_note(f"engine: {name}\n{self.text}")
                raise

    def check_error(self, *inputs, match=None):
        for call in self.calls.values():
            with pytest.raises(gl.GraphError, match=match):
                call(*inputs)
