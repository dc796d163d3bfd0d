"""The engines. Each turns a form of a case into a call with no arguments, whose inputs are on the device already and
which waits for its results."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from case import each


class Engine(NamedTuple):
    package: str
    forms: Callable  # of a case
    prepare: Callable  # (form, inputs, device)
    to_numpy: Callable = np.asarray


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

    return finished(functools.partial(function, *placed(inputs, cupy.asarray)))


def from_cupy(array):
    return array.get() if hasattr(array, "get") else array


@functools.cache
def compiled(source, device="cpu"):
    """Once, for all sizes."""
    import graphlang as gl

    return gl.compile(gl.parse(source), device)


def with_graphlang(source, inputs, device):
    function = compiled(source, device)
    return on_cupy(function, inputs) if device == "cuda" else functools.partial(function, *inputs)


def with_numpy(form, inputs, device):
    return functools.partial(form, np, *inputs)


def with_cupy(form, inputs, device):
    import cupy

    return on_cupy(functools.partial(form, cupy), inputs)


def jax_forms(case):
    def on_jax_numpy(form):
        return lambda jax, *inputs: form(jax.numpy, *inputs)

    return list(map(on_jax_numpy, each(case.numpy))) if case.jax is None else each(case.jax)


def with_jax(form, inputs, device):
    """Compiled for the exact shapes and integers. Indices are 32 bits wide, as JAX has them, unless floats are 64."""
    import jax

    jax.config.update("jax_enable_x64", any(getattr(value, "dtype", None) == np.float64 for value in inputs))
    arrays = [jax.device_put(value, jax.devices(device)[0]) for value in inputs if not isinstance(value, int)]

    @jax.jit
    def function(*arrays):
        remaining = iter(arrays)
        return form(jax, *placed(inputs, lambda _: next(remaining)))

    if isinstance(function(*arrays), tuple):
        return lambda: [result.block_until_ready() for result in function(*arrays)]
    return lambda: function(*arrays).block_until_ready()


@functools.cache
def torch_for_inference():
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # no helpers that start up while we are timing
    import torch

    mode = torch.inference_mode()
    mode.__enter__()
    return torch, mode


def with_torch(form, inputs, device, compile=False):
    torch, _ = torch_for_inference()
    arguments = placed(inputs, lambda value: torch.from_numpy(value).to(device, copy=True))
    if compile:
        # Inductor tunes for the first sizes that it sees, so each size gets its own compilation, cached on disk.
        torch.compiler.reset()
        torch.compiler.config.cache_key_tag = str([np.shape(value) for value in inputs])
        form = torch.compile(form, dynamic=True)
    call = functools.partial(form, torch, *arguments)
    return finished(call, torch.cuda.synchronize) if device == "cuda" else call


def with_onnx_runtime(form, inputs, device):
    """The model has the exact shapes and integers."""
    import onnxruntime

    from onnx_builder import build

    model, feed = build(form, inputs)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return functools.partial(session.run, [output.name for output in model.graph.output], feed)


TORCH = Engine("torch", lambda case: each(case.torch), with_torch, lambda result: result.cpu().numpy())
ENGINES = {
    "graphlang": Engine("graphlang", lambda case: [case.source], with_graphlang, from_cupy),
    "NumPy": Engine("numpy", lambda case: each(case.numpy), with_numpy),
    "CuPy": Engine("cupy", lambda case: each(case.numpy), with_cupy, from_cupy),
    "jax.jit": Engine("jax", jax_forms, with_jax),
    "torch": TORCH,
    "torch.compile": TORCH._replace(prepare=functools.partial(with_torch, compile=True)),
    "ORT": Engine("onnxruntime", lambda case: each(case.onnx), with_onnx_runtime),
}
PEERS = {
    "cpu": ["NumPy", "jax.jit", "torch", "torch.compile", "ORT"],
    "cuda": ["CuPy", "jax.jit", "torch", "torch.compile"],
}
