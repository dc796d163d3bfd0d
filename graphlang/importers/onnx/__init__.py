"""ONNX models. `model.py` walks the file, and `table.py` maps each op onto ours."""

from pathlib import Path

from graphlang.errors import CompileError
from graphlang.ir.graph import Graph


def read(path: Path, entry: str | None) -> Graph:
    try:
        import onnx  # noqa: F401
    except ImportError:
        raise CompileError(f"reading {path} needs the onnx package: pip install 'graphlang[onnx]'") from None
    from graphlang.importers.onnx.model import read_model

    return read_model(path, entry)
