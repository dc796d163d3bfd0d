"""What runs on a worker. It needs neither the parser nor the compiler."""

import functools
import pickle
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = tuple[NDArray[Any], ...]
MAX_LOADED = 8  # functions that a process keeps, with their weights

_loaded: OrderedDict[str, Callable[..., Any]] = OrderedDict()
_loading = threading.Lock()


class Parcel:
    """A compiled function on its way. It stays packed on the scheduler, and a worker's process loads it once."""

    def __init__(self, content: Callable[..., Any] | bytes, token: str | None = None) -> None:
        self.content, self.token = content, token or uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self.content if isinstance(self.content, bytes) else pickle.dumps(self.content), self.token)

    def __dask_tokenize__(self) -> str:
        return self.token

    def open(self) -> Callable[..., Any]:
        if not isinstance(self.content, bytes):
            return self.content
        with _loading:
            if self.token not in _loaded:
                _loaded[self.token] = pickle.loads(self.content)
            _loaded.move_to_end(self.token)
            if len(_loaded) > MAX_LOADED:
                _loaded.popitem(last=False)
            return _loaded[self.token]


class MappedFile:
    """A .npy file that is mapped only while one block is copied, so that its pages do not stay in the process."""

    def __init__(self, path: Path, like: Any) -> None:
        self.path, self.shape, self.dtype, self.ndim = path.absolute(), like.shape, like.dtype, like.ndim

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.array(np.lib.format.open_memmap(self.path, "r")[index])

    def __setitem__(self, index: Any, block: NDArray[Any]) -> None:
        mapped = np.lib.format.open_memmap(self.path, "r+")
        mapped[index] = block
        mapped.flush()


def run(parcel: Parcel, totals: Arrays, *inputs: Any) -> Arrays:
    results = parcel.open()(*inputs, *totals)
    return results if isinstance(results, tuple) else (results,)


def combine(ufuncs: Sequence[str], *partials: Arrays) -> Arrays:
    with np.errstate(all="ignore"):
        return tuple(np.asarray(functools.reduce(getattr(np, name), parts)) for name, *parts in zip(ufuncs, *partials))
