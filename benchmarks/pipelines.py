"""Gathers, slices and bands together with the arithmetic that usually follows them."""

import numpy as np

from case import Case
from data import indices, normal, uniform
from single_ops import band_mask


def embed_inputs(large):
    return normal(30_000, 384), normal(512, 384), *normal(2, 384), indices(30_000, *((64, 256) if large else (1, 16)))


def embed(xp, table, pos, scale, bias, ids):
    h = table.take(ids, 0)
    h += pos[: ids.shape[1]]
    h -= h.mean(-1, keepdims=True)
    h *= 1 / xp.sqrt(xp.einsum("btd,btd->bt", h, h)[..., None] / h.shape[-1] + 1e-5)
    h *= scale
    h += bias
    return h


def embed_in_jax(jax, table, pos, scale, bias, ids):
    return jax.nn.standardize(table[ids] + pos[: ids.shape[1]], epsilon=1e-5) * scale + bias


def embed_in_torch(torch, table, pos, scale, bias, ids):
    h = torch.embedding(table, ids).add_(pos[: ids.shape[1]])
    return torch.layer_norm(h, scale.shape, scale, bias)


def embed_in_onnx(o, table, pos, scale, bias, ids):
    return o.LayerNormalization(o.Add(o.Gather(table, ids), o.Slice(pos, [0], [ids.shape[1]])), scale, bias)


def bag_inputs(large):
    bags = (4096, 32) if large else (8, 10)
    return normal(100_000, 128), indices(100_000, *bags), normal(*bags)


def window_softmax(xp, x, window):
    e = xp.where(band_mask(xp, x.shape, window - 1, 0), x, -np.inf)
    e -= e.max(-1, keepdims=True)
    xp.exp(e, out=e)
    e /= e.sum(-1, keepdims=True)
    return e


def window_softmax_in_torch(torch, x, window):
    keep = torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).tril_().triu_(1 - window)
    return torch.where(keep, x, -torch.inf).softmax(-1)


def window_softmax_in_onnx(o, x, window):
    return o.Softmax(o.Add(x, np.where(band_mask(np, x.shape, window - 1, 0), 0, -np.inf).astype(np.float32)))


def rotary_inputs(large):
    batch, heads, length, half = (8, 16, 512, 64) if large else (1, 4, 8, 32)
    angles = 2 * np.pi * uniform(4096, half)
    return normal(batch, heads, length, 2 * half), np.cos(angles), np.sin(angles), indices(4096, batch, length)


def rotary(xp, x, cos, sin, positions):
    a, b, c, s = x[..., 0::2], x[..., 1::2], cos[positions][:, None], sin[positions][:, None]
    return xp.stack([a * c - b * s, a * s + b * c], -1).reshape(x.shape)


def rotary_as_complex(xp, x, cos, sin, positions):
    return (x.view(np.complex64) * (cos[positions] + 1j * sin[positions])[:, None]).view(np.float32)


def rotary_as_complex_in_torch(torch, x, cos, sin, positions):
    return (x.view(torch.complex64) * torch.complex(cos[positions], sin[positions])[:, None]).view(torch.float32)


def edge_inputs(large):
    nodes, width, edges = (50_000, 64, 200_000) if large else (32, 16, 100)
    return normal(nodes, width), indices(nodes, edges), indices(nodes, edges, seed=1), normal(edges)


def messages(xp, x, source, target, weights):
    """`add.at` is several times faster on a flat array."""
    total, width = xp.zeros(x.size, x.dtype), x.shape[1]
    xp.add.at(total, (target[:, None] * width + xp.arange(width)).ravel(), (x[source] * weights[:, None]).ravel())
    return total.reshape(x.shape)


def messages_in_onnx(o, x, source, target, weights, by_rows=False):
    """By rows, ONNX Runtime can give wrong sums on large inputs; the other form then counts."""
    zeros, target = np.zeros(x.shape, np.float32), o.Unsqueeze(target, [1])
    updates = o.Mul(o.Gather(x, source), o.Unsqueeze(weights, [1]))
    if by_rows:
        return o.ScatterND(zeros, target, updates, reduction="add")
    return o.ScatterElements(zeros, o.Expand(target, [1, x.shape[1]]), updates, reduction="add")


CASES = {
    "embedding + positions + layer norm": Case(
        """graph main(table: f32[V, D], pos: f32[P, D], scale: f32[D], bias: f32[D], ids: i64[B, T]) where T <= P {
          h = table[ids] + pos[:T]
          c = h - mean(h, axis=-1, keepdims=True)
          return c / sqrt(mean(c * c, axis=-1, keepdims=True) + 1e-5) * scale + bias
        }""",
        embed_inputs,
        embed,
        embed_in_torch,
        embed_in_onnx,
        embed_in_jax,
    ),
    "weighted embedding bag": Case(
        """graph main(table: f32[V, D], ids: i64[B, L], weights: f32[B, L]) {
          return sum(table[ids] * weights[..., None], axis=1)
        }""",
        bag_inputs,
        numpy=lambda xp, table, ids, weights: (weights[:, None] @ table.take(ids, 0))[:, 0],
        torch=lambda torch, table, ids, weights: torch.nn.functional.embedding_bag(
            ids, table, mode="sum", per_sample_weights=weights
        ),
        onnx=lambda o, table, ids, weights: o.Squeeze(o.MatMul(o.Unsqueeze(weights, [1]), o.Gather(table, ids)), [1]),
        jax=[
            lambda jax, table, ids, weights: (table[ids] * weights[..., None]).sum(1),
            lambda jax, table, ids, weights: jax.numpy.einsum("bl,bld->bd", weights, table[ids]),
        ],
    ),
    "softmax under a sliding window": Case(
        """graph main(x: f32[H, T, T], window: i64) where window >= 1 {
          return softmax(band_part(x, window - 1, 0, fill=-inf))
        }""",
        lambda large: (normal(8, 1024, 1024), 128) if large else (normal(4, 32, 32), 8),
        numpy=window_softmax,
        torch=window_softmax_in_torch,
        onnx=window_softmax_in_onnx,
        jax=lambda jax, x, window: jax.nn.softmax(
            jax.numpy.where(band_mask(jax.numpy, x.shape, window - 1, 0), x, -np.inf)
        ),
    ),
    "rotary embedding": Case(
        """graph main(x: f32[B, H, T, 2 * D], cos: f32[P, D], sin: f32[P, D], positions: i64[B, T]) {
          a, b, c, s = x[..., 0::2], x[..., 1::2], cos[positions][:, None], sin[positions][:, None]
          return stack([a * c - b * s, a * s + b * c], -1).reshape(x.shape)
        }""",
        rotary_inputs,
        numpy=[rotary, rotary_as_complex],
        torch=[rotary, rotary_as_complex_in_torch],
        onnx=lambda o, *inputs: o.RotaryEmbedding(*inputs, interleaved=1),
    ),
    "gather, scale, segment sum": Case(
        """graph main(x: f32[N, D], source: i64[E], target: i64[E], weights: f32[E]) {
          return segment_sum(x[source] * weights[:, None], target, N)
        }""",
        edge_inputs,
        numpy=messages,
        torch=lambda torch, x, source, target, weights: torch.zeros_like(x).index_add_(
            0, target, x.index_select(0, source).mul_(weights[:, None])
        ),
        onnx=[messages_in_onnx, lambda *arguments: messages_in_onnx(*arguments, by_rows=True)],
        jax=lambda jax, x, source, target, weights: jax.ops.segment_sum(x[source] * weights[:, None], target, len(x)),
    ),
}
