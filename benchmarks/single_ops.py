"""Gathers, bands and a strided slice, each on its own."""

import functools

import numpy as np

from case import Case
from data import indices, normal


@functools.cache
def operand(large):
    return normal(100, 100, 10, 10, 50) if large else normal(10, 10, 4, 4, 8)


def take(count, axis):
    return Case(
        f"graph main(x: f32[A, B, C, D, E], ids: i64[K]) {{ return take(x, ids, axis={axis}) }}",
        lambda large: (operand(large), indices(operand(large).shape[axis], count)),
        numpy=[lambda xp, x, ids: x.take(ids, axis), lambda xp, x, ids: x[(slice(None),) * axis + (ids,)]],
        torch=lambda torch, x, ids: x.index_select(axis, ids),
        onnx=lambda o, x, ids: o.Gather(x, ids, axis=axis),
        jax=lambda jax, x, ids: x.take(ids, axis, mode="clip"),
    )


def band_mask(xp, shape, lower, upper):
    return xp.tri(*shape[-2:], upper, bool) & ~xp.tri(*shape[-2:], -lower - 1, bool)


def band(lower, upper, **forms):
    return Case(
        "graph main(x: f32[B, M, N], lower: i64, upper: i64) { return band_part(x, lower, upper) }",
        lambda large: (normal(10, 1024, 1024) if large else normal(10, 101, 101), lower, upper),
        **forms,
    )


def differences(y):
    return y[1:] - y[:-1]


def differences_in_onnx(o, x, begin, end, step):
    y = o.Slice(x, [begin], [end], [0], [step])
    return o.Sub(o.Slice(y, [1], [x.shape[0]]), o.Slice(y, [0], [-1]))


CASES = {
    **{f"take {count}, axis {axis}": take(count, axis) for count in (16, 1) for axis in (0, 1, 4)},
    "band_part(-1, 0)": band(
        -1,
        0,
        numpy=lambda xp, x, _, upper: xp.tril(x, upper),
        torch=lambda torch, x, _, upper: x.tril(upper),
        onnx=lambda o, x, _, upper: o.Trilu(x, upper, upper=0),
    ),
    "band_part(0, -1)": band(
        0,
        -1,
        numpy=lambda xp, x, lower, _: xp.triu(x, -lower),
        torch=lambda torch, x, lower, _: x.triu(-lower),
        onnx=lambda o, x, lower, _: o.Trilu(x, -lower),
    ),
    "band_part(2, 2)": band(
        2,
        2,
        numpy=lambda xp, x, lower, upper: xp.where(band_mask(xp, x.shape, lower, upper), x, 0),
        torch=lambda torch, x, lower, upper: x.tril(upper).triu_(-lower),
        onnx=[
            lambda o, x, lower, upper: o.Trilu(o.Trilu(x, upper, upper=0), -lower),
            lambda o, x, lower, upper: o.Where(band_mask(np, x.shape, lower, upper), x, 0.0),
        ],
    ),
    "differences of a strided slice": Case(
        "graph main(x: f32[N], begin: i64, end: i64, step: i64) { y = x[begin:end:step]; return y[1:] - y[:-1] }",
        lambda large: (normal(20_000_000 if large else 4000), 5, -10, 2),
        numpy=lambda xp, x, begin, end, step: differences(x[begin:end:step]),
        torch=lambda torch, x, begin, end, step: x[begin:end:step].diff(),
        onnx=differences_in_onnx,
    ),
}
