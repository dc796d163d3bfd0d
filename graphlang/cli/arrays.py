"""Arrays on the command line: reading inputs, and printing and saving outputs."""

import json
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from graphlang.errors import GraphError, InputError
from graphlang.files import replacing
from graphlang_runtime.dtypes import BF16, from_numpy

Outputs = dict[str, NDArray[Any]]
REASONS = {  # for a piece of one of NumPy's messages, what to say in its place
    "allow_pickle": "it holds pickled objects, which are refused",
    "Python objects": "it holds pickled objects, which are refused",
    "mmap length": "the file is cut short",
}


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file makes the readers raise many kinds, down to a tokenizer's
        reason = next((plain for sign, plain in REASONS.items() if sign in str(error)), None)
        raise InputError(f"cannot read {what}: {reason or getattr(error, 'strerror', None) or error}") from None


def read_value(name: str, text: str) -> Any:
    """`text` is the value, or names a file that holds it."""
    suffix = Path(text).suffix.lower()
    if suffix in (".npz", ".safetensors"):
        raise InputError(f"cannot read input '{name}' from {text}: a file of named arrays goes to --inputs")
    if suffix in (".npy", ".json"):
        with _reading(f"input '{name}' from {text}"):
            return np.lib.format.open_memmap(text, "r") if suffix == ".npy" else json.loads(Path(text).read_bytes())
    with _reading(f"input '{name}' as JSON, .npy or .json"):
        return _parse_literal(text)


def _parse_literal(text: str) -> Any:
    """JSON, or the spellings that we print: `True`, `inf`, `nan`, `1.` and `.5`."""
    spellings = {"True": "true", "False": "false", "inf": "Infinity", "nan": "NaN"}
    text = re.sub(r"(?<!\d)\.(?=\d)", "0.", re.sub(r"(?<=\d)\.(?!\d)", ".0", text))
    return json.loads(re.sub(r"\b[A-Za-z]+\b", lambda word: spellings.get(word[0], word[0]), text))


def read_bundle(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    with _reading(str(path)):
        if suffix == ".safetensors":
            import ml_dtypes  # noqa: F401 (NumPy must know bf16 before a tensor of it is read)
            import safetensors.numpy

            return dict(safetensors.numpy.load_file(path))
        if suffix == ".npz":
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as bundle:
                return dict(bundle)
        if suffix == ".json" and isinstance(values := json.loads(path.read_bytes()), dict):
            return values
    raise InputError(f"cannot read {path}: inputs come in a .npz, a .safetensors, or a .json file with one object")


def heading(name: str, array: NDArray[Any]) -> str:
    return f"{name}: {from_numpy(array.dtype)}{list(array.shape)}"


def standard(array: NDArray[Any]) -> NDArray[Any]:
    """bf16 is not one of NumPy's own dtypes. f32 holds it exactly."""
    return array.astype(np.float32) if from_numpy(array.dtype) is BF16 else array


def as_text(outputs: Outputs) -> str:
    return "\n".join(
        f"{heading(name, array)}\n{np.array2string(standard(array), separator=', ')}" for name, array in outputs.items()
    )


def as_json(outputs: Outputs) -> str:
    """A complex number is a pair [real, imaginary]."""
    records = [
        {"name": name, "dtype": str(from_numpy(array.dtype)), "shape": array.shape, "values": standard(array).tolist()}
        for name, array in outputs.items()
    ]
    return json.dumps({"outputs": records}, default=lambda number: [number.real, number.imag])


def _write_npy(file: IO[bytes], outputs: Outputs) -> None:
    if len(outputs) > 1:
        raise GraphError(f"a .npy file holds one array, and there are {len(outputs)} outputs; use .npz")
    np.save(file, standard(*outputs.values()))


def _write_npz(file: IO[bytes], outputs: Outputs) -> None:
    with zipfile.ZipFile(file, "w") as bundle:  # np.savez would take an output named `file` for its own argument
        for name, array in outputs.items():
            with bundle.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, standard(array))


def _write_safetensors(file: IO[bytes], outputs: Outputs) -> None:
    import safetensors.numpy

    try:
        file.write(safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in outputs.items()}))
    except safetensors.SafetensorError as error:
        raise GraphError(f"cannot save as safetensors: {error}") from None


WRITERS: dict[str, Callable[[IO[bytes], Outputs], None]] = {
    ".npz": _write_npz,
    ".npy": _write_npy,
    ".safetensors": _write_safetensors,
}


def save(outputs: Outputs, path: Path) -> None:
    with replacing(path) as file:
        WRITERS[path.suffix.lower()](file, outputs)
