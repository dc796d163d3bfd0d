"""Graphs from many fields, over all op families and dtypes. They were written without a look at our times."""

import numpy as np

from case import Case
from data import indices, normal, uniform

CASES = {}


def cross_entropy(xp, logits, labels):
    shifted = logits - logits.max(1, keepdims=True)
    picked = shifted[xp.arange(len(labels)), labels]
    return xp.log(xp.exp(shifted).sum(1)) - picked


CASES["cross-entropy"] = Case(
    """graph main(logits: f32[N, C], labels: i64[N]) {
      return -take_along_axis(log_softmax(logits), labels[:, None], axis=1)[:, 0]
    }""",
    lambda large: (normal(512, 16_000), indices(16_000, 512)) if large else (normal(32, 10), indices(10, 32)),
    numpy=cross_entropy,
    torch=lambda torch, logits, labels: torch.nn.functional.cross_entropy(logits, labels, reduction="none"),
    onnx=lambda o, logits, labels: o.SoftmaxCrossEntropyLoss(logits, labels, reduction="none"),
)


def prepare_images(xp, images, mean, std, margin):
    x = xp.array(images[:, margin:-margin, margin:-margin].transpose(0, 3, 1, 2), np.float32, order="C")
    x -= mean[:, None, None]
    x /= std[:, None, None]
    return x


def prepare_images_in_torch(torch, images, mean, std, margin):
    x = images[:, margin:-margin, margin:-margin].permute(0, 3, 1, 2)
    return x.to(torch.float32, memory_format=torch.contiguous_format).sub_(mean[:, None, None]).div_(std[:, None, None])


def prepare_images_in_onnx(o, images, mean, std, margin):
    x = o.Cast(o.Transpose(o.Slice(images, [margin] * 2, [-margin] * 2, [1, 2]), perm=[0, 3, 1, 2]), to="f4")
    return o.Div(o.Sub(x, o.Unsqueeze(mean, [1, 2])), o.Unsqueeze(std, [1, 2]))


CASES["crop and normalise images, u8"] = Case(
    """graph main(images: u8[B, H, W, C], mean: f32[C], std: f32[C], margin: i64) {
      x = images[:, margin:-margin, margin:-margin]
      return ((f32(x) - mean) / std).transpose(0, 3, 1, 2)
    }""",
    lambda large: (
        indices(256, *((64, 256, 256, 3) if large else (1, 36, 36, 3)), dtype=np.uint8),
        100 + 30 * uniform(3),
        50 + 10 * uniform(3),
        16 if large else 2,
    ),
    prepare_images,
    prepare_images_in_torch,
    prepare_images_in_onnx,
    jax=lambda jax, images, mean, std, m: ((images[:, m:-m, m:-m] - mean) / std).transpose(0, 3, 1, 2),
)


def feed_forward_inputs(large):
    n, d = (4096, 256) if large else (4, 32)
    return normal(n, d), normal(d, 4 * d) / d**0.5, normal(4 * d), normal(4 * d, d) / d**0.5, normal(d)


def feed_forward(xp, x, up, up_bias, down, down_bias):
    h = x @ up + up_bias
    return x + (0.5 * h * (1 + xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))) @ down + down_bias


def feed_forward_in_torch(torch, x, up, up_bias, down, down_bias):
    h = torch.nn.functional.gelu(torch.addmm(up_bias, x, up), approximate="tanh")
    return torch.addmm(down_bias, h, down).add_(x)


def feed_forward_in_onnx(o, x, up, up_bias, down, down_bias):
    return o.Add(x, o.Gemm(o.Gelu(o.Gemm(x, up, up_bias), approximate="tanh"), down, down_bias))


CASES["feed-forward block"] = Case(
    """graph main(x: f32[N, D], up: f32[D, F], up_bias: f32[F], down: f32[F, D], down_bias: f32[D]) {
      return x + gelu(x @ up + up_bias, approximate=True) @ down + down_bias
    }""",
    feed_forward_inputs,
    feed_forward,
    feed_forward_in_torch,
    feed_forward_in_onnx,
    tolerance=1e-3,
)


def k_means_inputs(large):
    points = normal(*((100_000, 32) if large else (64, 4)), dtype=np.float64)
    return points, points[: 32 if large else 4].copy()


def nearest(points, centres):
    return ((centres * centres).sum(1) - points @ (2 * centres).T).argmin(1)


def k_means(xp, points, centres):
    members = (nearest(points, centres) == xp.arange(len(centres))[:, None]).astype(points.dtype)
    return members @ points / members.sum(1, keepdims=True)


def k_means_in_torch(torch, points, centres):
    owner = nearest(points, centres)
    counts = points.new_zeros(len(centres)).index_add_(0, owner, points.new_ones(len(points)))
    return torch.zeros_like(centres).index_add_(0, owner, points) / counts[:, None]


def k_means_in_jax(jax, points, centres):
    owner, k = nearest(points, centres), len(centres)
    return jax.ops.segment_sum(points, owner, k) / jax.numpy.bincount(owner, length=k)[:, None]


def k_means_in_onnx(o, points, centres):
    distances = o.Gemm(points, centres, o.ReduceSumSquare(centres, [1], keepdims=0), alpha=-2.0, transB=1)
    owner = o.ArgMin(distances, axis=1, keepdims=0)
    members = o.Cast(o.Equal(owner, np.arange(centres.shape[0])[:, None]), to="f8")
    return o.Div(o.MatMul(members, points), o.ReduceSum(members, [1]))


CASES["a step of k-means, f64"] = Case(
    """graph main(points: f64[N, D], centres: f64[K, D]) {
      owner = argmin(sum(centres * centres, axis=1) - 2 * (points @ centres.T), axis=1)
      return segment_sum(points, owner, K) / segment_sum(ones(N, f64), owner, K)[:, None]
    }""",
    k_means_inputs,
    k_means,
    k_means_in_torch,
    k_means_in_onnx,
    k_means_in_jax,
)


def neighbours(u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def relax(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = neighbours(u)
    return u


def relax_in_onnx(o, u, steps):
    (h, w), edge = u.shape, np.pad(np.zeros(np.subtract(u.shape, 2), bool), 1, constant_values=True)
    for _ in range(steps):
        parts = [o.Slice(u, [i, j], [i + h - 2, j + w - 2]) for i, j in ((0, 1), (2, 1), (1, 0), (1, 2))]
        u = o.Where(edge, u, o.Pad(o.Mul(o.Sum(*parts), np.float64(0.25)), [1, 1, 1, 1]))
    return u


CASES["Jacobi iterations, f64"] = Case(
    """graph main(u: f64[H, W], steps: i64) {
      for i in range(steps) { u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) }
      return u
    }""",
    lambda large: (normal(*((1500, 1500) if large else (24, 24)), dtype=np.float64), 4),
    numpy=lambda xp, u, steps: relax(u.copy(), steps),
    torch=lambda torch, u, steps: relax(u.clone(), steps),
    onnx=relax_in_onnx,
    jax=lambda jax, u, steps: jax.lax.fori_loop(0, steps, lambda _, u: u.at[1:-1, 1:-1].set(neighbours(u)), u),
)


def nucleus(xp, logits, k):
    ids = xp.argpartition(logits, -k)[:, -k:]
    ids = xp.take_along_axis(ids, xp.argsort(-xp.take_along_axis(logits, ids, 1)), 1)
    top = xp.take_along_axis(logits, ids, 1)
    e = xp.exp(top - top[:, :1])
    return ids, (e / e.sum(1, keepdims=True)).cumsum(1)


def nucleus_in_torch(torch, logits, k):
    top, ids = logits.topk(k)
    return ids, top.softmax(1).cumsum(1)


def nucleus_in_jax(jax, logits, k):
    top, ids = jax.lax.top_k(logits, k)
    return ids, jax.nn.softmax(top).cumsum(1)


def nucleus_in_onnx(o, logits, k):
    top, ids = o.TopK(logits, [k], outputs=2)
    return ids, o.CumSum(o.Softmax(top), 1)


CASES["top-k sampling table"] = Case(
    """graph main(logits: f32[B, V], k: i64) where k >= 1 and k <= V {
      top, ids = top_k(logits, k)
      return ids, cumsum(softmax(top), axis=1)
    }""",
    lambda large: (normal(128, 32_000), 40) if large else (normal(2, 500), 5),
    nucleus,
    nucleus_in_torch,
    nucleus_in_onnx,
    nucleus_in_jax,
)


def order_inputs(large):
    n = 2_000_000 if large else 500
    day, quantity = indices(2500, n, dtype=np.int32), indices(50, n, dtype=np.int16)
    return day, quantity, 100 * uniform(n, dtype=np.float64), 0.1 * uniform(n, seed=1, dtype=np.float64), 700, 1400


def revenue(xp, day, quantity, price, discount, first, last):
    rows = xp.where((day >= first) & (day < last) & (quantity < 24))[0]
    return price[rows] * (1 - discount[rows])


def revenue_in_onnx(o, day, quantity, price, discount, first, last):
    in_time = o.And(o.GreaterOrEqual(day, np.int32(first)), o.Less(day, np.int32(last)))
    keep = o.And(in_time, o.Less(o.Cast(quantity, to="i4"), np.int32(24)))
    return o.Mul(o.Compress(price, keep), o.Sub(np.float64(1), o.Compress(discount, keep)))


CASES["filter a table, i32, i16 and f64"] = Case(
    """graph main(day: i32[N], quantity: i16[N], price: f64[N], discount: f64[N], first: i32, last: i32) {
      keep = (day >= first) & (day < last) & (quantity < 24)
      return (price * (1 - discount))[keep]
    }""",
    order_inputs,
    numpy=revenue,
    torch=revenue,
    onnx=revenue_in_onnx,
    jax=[],  # the size of the result depends on the data
)


def buckets(tokens, count):
    h = (tokens[:-1] * 20_011) ^ (tokens[1:] * 8191)
    return (h ^ (h >> 13)) % count


def bigrams_in_onnx(o, tokens, count):
    (n,), tokens = tokens.shape, o.Cast(tokens, to="u4")
    a, b = (o.Mul(o.Slice(tokens, [k], [n - 1 + k]), np.uint32(factor)) for k, factor in enumerate((20_011, 8191)))
    h = o.BitwiseXor(a, b)
    h = o.Mod(o.BitwiseXor(h, o.BitShift(h, np.uint32(13), direction="RIGHT")), np.uint32(count))
    return o.ScatterElements(np.zeros(count, np.int64), o.Cast(h, to="i4"), np.ones(n - 1, np.int64), reduction="add")


CASES["count hashed bigrams, i32"] = Case(
    """graph main(tokens: i32[N], count: i32) where count >= 1 {
      h = (tokens[:-1] * 20011) ^ (tokens[1:] * 8191)
      counts = zeros(count, i64)
      counts[(h ^ (h >> 13)) % count] += 1
      return counts
    }""",
    lambda large: (indices(50_000, 5_000_000 if large else 500, dtype=np.int32), 100_003 if large else 251),
    numpy=lambda xp, tokens, count: xp.bincount(buckets(tokens, count), minlength=count),
    torch=lambda torch, tokens, count: torch.bincount(buckets(tokens, count), minlength=count),
    onnx=bigrams_in_onnx,
    jax=lambda jax, tokens, count: jax.numpy.bincount(buckets(tokens, count), length=count),
)


def residual_norm_inputs(large):
    n, d = (4096, 2048) if large else (2, 512)
    return normal(n, d, dtype=np.float16), normal(n, d, seed=1, dtype=np.float16), normal(d, dtype=np.float16)


def residual_norm(xp, x, residual, weight):
    h = x + residual
    wide = h.astype(np.float32)
    return h, (wide / xp.sqrt((wide * wide).mean(-1, keepdims=True) + 1e-6) * weight).astype(np.float16)


CASES["residual and RMS norm, f16"] = Case(
    """graph main(x: f16[N, D], residual: f16[N, D], weight: f16[D]) {
      h = x + residual
      wide = f32(h)
      return h, f16(wide * rsqrt(mean(wide * wide, axis=-1, keepdims=True) + 1e-6) * weight)
    }""",
    residual_norm_inputs,
    numpy=residual_norm,
    torch=lambda torch, x, residual, weight: (h := x + residual, torch.rms_norm(h, weight.shape, weight, 1e-6)),
    onnx=lambda o, x, residual, weight: (h := o.Add(x, residual), o.RMSNormalization(h, weight, epsilon=1e-6)),
    tolerance=5e-3,
)


def quantised_inputs(large):
    n, groups = (8192, 128) if large else (64, 4)
    weights = indices(256, n, groups, 32, dtype=np.uint8).view(np.int8)
    return weights, uniform(n, groups) / 1000, normal(groups, 32)


def quantised_in_onnx(o, weights, scales, x):
    matrix = o.DequantizeLinear(o.Flatten(weights), scales, axis=1, block_size=32)
    return o.MatMul(matrix, o.Reshape(x, [-1]))


CASES["quantised matrix times vector, i8"] = Case(
    """graph main(weights: i8[N, G, S], scales: f32[N, G], x: f32[G, S]) {
      return (f32(weights) * scales[..., None]).reshape(N, G * S) @ x.reshape(G * S)
    }""",
    quantised_inputs,
    numpy=[
        lambda xp, weights, scales, x: (weights * scales[..., None]).reshape(len(weights), -1) @ x.ravel(),
        lambda xp, weights, scales, x: (xp.einsum("ngs,gs->ng", weights, x) * scales).sum(1),
    ],
    torch=[
        lambda torch, weights, scales, x: (weights * scales[..., None]).flatten(1) @ x.ravel(),
        lambda torch, weights, scales, x: ((weights * x).sum(2) * scales).sum(1),
    ],
    onnx=quantised_in_onnx,
    tolerance=1e-3,
)


def spectra(large):
    shape = (2, 4000, 513) if large else (2, 8, 65)
    return tuple(normal(*shape, 2).view(np.complex64)[..., 0])


def coherence(xp, x, y):
    return abs((x * y.conj()).sum(0)) ** 2 / ((x * x.conj()).real.sum(0) * (y * y.conj()).real.sum(0))


CASES["coherence of two spectra, c64"] = Case(
    """graph main(x: c64[T, F], y: c64[T, F]) {
      return abs(sum(x * conj(y), axis=0)) ** 2 / (sum(real(x * conj(x)), axis=0) * sum(real(y * conj(y)), axis=0))
    }""",
    spectra,
    numpy=coherence,
    torch=coherence,
    onnx=None,  # it has no complex arithmetic
    tolerance=1e-5,
)


def score_spread(xp, x, ordered):
    n = len(x)
    return xp.tanh((x - ordered[n // 2]) / (ordered[3 * n // 4] - ordered[n // 4]))


def robust_scores_in_onnx(o, x):
    n = x.shape[0]
    ordered, _ = o.TopK(x, [n], axis=0, largest=0, outputs=2)
    low, middle, high = (o.Gather(ordered, k * n // 4) for k in (1, 2, 3))
    return o.Tanh(o.Div(o.Sub(x, middle), o.Sub(high, low)))


CASES["scale features by their quartiles"] = Case(
    """graph main(x: f32[N, D]) where N >= 1 {
      ordered = sort(x, axis=0)
      return tanh((x - ordered[N // 2]) / (ordered[3 * N // 4] - ordered[N // 4]))
    }""",
    lambda large: (normal(10_000, 256) if large else normal(64, 8),),
    numpy=lambda xp, x: score_spread(xp, x, xp.sort(x, 0)),
    torch=lambda torch, x: score_spread(torch, x, x.sort(0).values),
    onnx=robust_scores_in_onnx,
)
