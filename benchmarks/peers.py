"""Each engine makes of a case a call with no arguments, whose inputs are on the device already and which waits for its
result, and a function that turns that result into a NumPy array."""

import functools
import types

import numpy as np


def placed(inputs, place):
    return [value if isinstance(value, int) else place(value) for value in inputs]


def finished(call, wait=None):
    """`call`, and then waiting for the GPU."""
    if wait is None:
        import cupy

        wait = cupy.cuda.get_current_stream().synchronize
    return lambda: (call(), wait())[0]


def on_cupy(function, inputs):
    import cupy

    return finished(functools.partial(function, *placed(inputs, cupy.asarray))), cupy.asnumpy


def with_graphlang(case, inputs, device):
    import graphlang as gl

    function = gl.compile(gl.parse(case.source), device)
    return on_cupy(function, inputs) if device == "cuda" else (functools.partial(function, *inputs), np.asarray)


def with_numpy(case, inputs, device):
    return functools.partial(case.peer, np, *inputs), np.asarray


def with_cupy(case, inputs, device):
    import cupy

    return on_cupy(functools.partial(case.peer, cupy), inputs)


def with_jax(case, inputs, device):
    """Compiled for the exact shapes and the exact integers."""
    import jax

    fixed = [position for position, value in enumerate(inputs) if isinstance(value, int)]
    function = jax.jit(functools.partial(case.peer, jax.numpy), static_argnums=fixed)
    arguments = placed(inputs, lambda value: jax.device_put(value, jax.devices(device)[0]))
    return lambda: function(*arguments).block_until_ready(), np.asarray


def with_torch(case, inputs, device, compiled=False):
    import torch

    def sliced(x, *bounds):  # torch has no negative steps
        rows = range(len(x))[slice(*bounds)]
        return x[slice(*bounds)] if rows.step > 0 else x[rows[-1] : rows[0] + 1 : -rows.step].flip(0)

    like_numpy = types.SimpleNamespace(
        take=lambda x, ids, axis: x.index_select(axis, ids),
        arange=lambda count: torch.arange(count, device=device),
        copy=lambda x: x.contiguous(),
        sliced=sliced,
        where=torch.where,
        sqrt=torch.sqrt,
    )

    def function(*arguments):
        return case.peer(like_numpy, *arguments)

    torch.compiler.reset()
    arguments = placed(inputs, lambda value: torch.from_numpy(value).to(device))
    call = functools.partial(torch.compile(function, dynamic=False) if compiled else function, *arguments)
    return finished(call, torch.cuda.synchronize) if device == "cuda" else call, lambda result: result.cpu().numpy()


ENGINES = {
    "graphlang": with_graphlang,
    "NumPy": with_numpy,
    "CuPy": with_cupy,
    "torch": with_torch,
    "torch.compile": functools.partial(with_torch, compiled=True),
    "jax.jit": with_jax,
}
PEERS = {"cpu": ["NumPy", "jax.jit"], "cuda": ["CuPy", "torch", "torch.compile", "jax.jit"]}
