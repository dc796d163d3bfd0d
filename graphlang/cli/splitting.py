"""`run --split`: reads .npy files block by block, runs the blocks on Dask, and writes the outputs as they come."""

import os
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.diagnostics.progress import ProgressBar
from numpy.typing import NDArray

from graphlang.cli import arrays
from graphlang.errors import GraphError
from graphlang.files import replacing
from graphlang.ir.graph import Graph
from graphlang.splitting.lazy import Splitter
from graphlang.splitting.tasks import MappedFile

BLOCK_BYTES = 32 << 20  # of inputs and outputs together
LOCAL_THREADS = 2  # kernels have their own threads; a second block lets reading and writing overlap with them


class Split(NamedTuple):
    dim: str
    rows: int | None
    scheduler: str | None

    def outputs(self, graph: Graph, device: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Dask arrays, not yet computed."""
        splitter = Splitter(graph, device, {}, {})
        plan = splitter.plan(self.dim)
        inputs = list(zip(splitter.match((), values), splitter.axes(self.dim)))

        def call(rows: int) -> list[Any]:
            return splitter.outputs([a if axis is None else _blocks(a, axis, rows) for a, axis in inputs], self.dim)

        with_rows = [(array, axis) for array, axis in inputs if axis is not None]
        count = max(1, with_rows[0][0].shape[with_rows[0][1]])
        size = sum(array.nbytes for array, _ in with_rows)
        size += int(np.nansum([y.nbytes for y, axis in zip(call(count), plan.stages.axes) if axis is not None]))
        return dict(zip(graph.output_names, call(self.rows or max(1, count * BLOCK_BYTES // max(size, 1)))))

    def compute(self, lazy: Sequence[Any]) -> list[Any]:
        if self.scheduler is None:
            with ProgressBar(out=sys.stderr):
                return list(dask.compute(*lazy, scheduler="threads", num_workers=LOCAL_THREADS))
        import distributed

        try:
            with distributed.Client(self.scheduler) as client, redirect_stdout(sys.stderr):
                futures = client.compute(list(lazy))
                distributed.progress(futures, notebook=False)
                return list(client.gather(futures))
        except (OSError, ValueError, distributed.KilledWorker, distributed.CancelledError) as error:
            raise GraphError(f"cannot run on {self.scheduler}: {error}") from None

    def save(self, outputs: Mapping[str, Any], path: Path) -> None:
        """Workers write their blocks straight to the file, or for .npz to one beside it for each output."""
        suffix = path.suffix.lower()
        if unknown := [name for name, array in outputs.items() if np.isnan(array.size)]:
            raise GraphError(f"cannot save '{unknown[0]}' in blocks: its size depends on data")
        with replacing(path) as file:
            if suffix == ".npy" and len(outputs) == 1:
                self._store(list(outputs.values()), [Path(file.name)])
            elif suffix == ".npz":
                scratch = tempfile.TemporaryDirectory(suffix=".partial", prefix=".", dir=path.absolute().parent)
                with scratch as folder, zipfile.ZipFile(file, "w") as bundle:
                    members = [Path(folder, f"{k}.npy") for k in range(len(outputs))]
                    self._store(list(outputs.values()), members)
                    for name, member in zip(outputs, members):
                        bundle.write(member, f"{name}.npy")
            else:
                raise GraphError("--split saves one output to a .npy file, or any number to a .npz file")

    def _store(self, outputs: Sequence[Any], paths: Sequence[Path]) -> None:
        sources = list(map(arrays.standard, outputs))
        for source, path in zip(sources, paths):
            np.lib.format.open_memmap(path, "w+", source.dtype, source.shape)
            if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, and not a signal in a worker
                with path.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
        targets = [MappedFile(path, source) for source, path in zip(sources, paths)]
        stored = da.store(sources, targets, lock=False, compute=False)
        self.compute(stored if isinstance(stored, tuple | list) else [stored])


def _blocks(array: NDArray[Any], axis: int, rows: int) -> Any:
    file = getattr(array.base, "filename", None)  # converting a mapped input gave a plain view of it
    source = MappedFile(Path(file), array) if file else array
    chunks = {k: rows if k == axis else -1 for k in range(array.ndim)}
    return da.from_array(source, chunks, name=False, meta=np.empty((0,) * array.ndim, array.dtype), inline_array=True)
