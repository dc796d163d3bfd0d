"""ONNX's element types, and the tensors that a model holds or keeps in other files."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from graphlang.ir.builder import Builder
from graphlang_runtime.dtypes import BOOL, DTYPES, DType

NAMES = {"bool": "bool", "f16": "float16", "bf16": "bfloat16", "f32": "float", "f64": "double"}
NAMES |= {"c64": "complex64", "c128": "complex128"}
NAMES |= {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
CODES: dict[DType, int] = {DTYPES[ours]: TensorProto.DataType.Value(theirs.upper()) for ours, theirs in NAMES.items()}
ELEMENT_TYPES = {code: dtype for dtype, code in CODES.items()}


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


def dtype_of(b: Builder, code: int) -> DType:
    if code not in ELEMENT_TYPES:
        raise b.error(f"the type {type_name(code)} is not supported")
    return ELEMENT_TYPES[code]


def decode(b: Builder, tensor: TensorProto, folder: Path) -> NDArray[Any]:
    dtype, shape = dtype_of(b, tensor.data_type), tuple(tensor.dims)
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a size is negative")
        if tensor.data_location == TensorProto.EXTERNAL:
            array = _external(tensor, folder, math.prod(shape) * dtype.size).view(dtype.numpy).reshape(shape)
        else:
            array = numpy_helper.to_array(tensor)
    except (OSError, ValueError, RuntimeError) as error:
        raise b.error(f"cannot read the tensor {tensor.name!r}: {getattr(error, 'strerror', None) or error}") from None
    return np.asarray(array.view(np.uint8) != 0) if dtype is BOOL else array  # kernels rely on 0 and 1


def _external(tensor: TensorProto, folder: Path, length: int) -> NDArray[np.uint8]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    path = (folder / location).resolve()
    if Path(location).is_absolute() or not path.is_relative_to(folder.resolve()):
        raise ValueError(f"{location!r} is outside the model's folder")
    if not path.is_file():
        raise ValueError(f"there is no file {location!r} in the model's folder")
    if int(entries.get("length", length)) != length or not 0 <= offset <= path.stat().st_size - length:
        raise ValueError(f"{location!r} does not hold its {length} bytes at offset {offset}")
    return np.fromfile(path, np.uint8, length, offset=offset)
