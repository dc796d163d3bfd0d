"""Random inputs. They depend only on the arguments, so every process makes the same ones."""

import numpy as np


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(dtype, copy=False)


def uniform(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).random(shape, np.float32).astype(dtype, copy=False)


def indices(limit, *shape, seed=0, dtype=np.int64):
    return np.random.default_rng([seed, limit, *shape]).integers(0, limit, shape, dtype)
