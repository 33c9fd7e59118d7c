"""Reading a PyTorch state dict without torch. The unpickler accepts only tensors and dictionaries."""

import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from resmatch_jax.errors import UserError

MAX_BYTES = 2**30
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {"DoubleStorage": "<f8", "FloatStorage": "<f4", "HalfStorage": "<f2", "LongStorage": "<i8"}


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="latin1")
        self._path = path
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Each call returns a new function, because a pickle can set attributes on the objects that it receives.
        match module, name:
            case "collections", "OrderedDict":
                return lambda *items: OrderedDict(*items)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _Tensor(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGE_TYPES:
                return _STORAGE_TYPES[name]
        raise UserError(
            f"{self._path} refers to {module}.{name}, which is not part of a plain state dict and was not run. "
            "Save only the weights, with torch.save(model.float().state_dict(), FILE)."
        )

    def persistent_load(self, persistent_id: Any) -> str:
        _, dtype, key, *_ = persistent_id
        if dtype not in _STORAGE_TYPES.values():
            raise ValueError("a tensor has an unsupported dtype")
        self.dtypes[key] = np.dtype(dtype)
        return key


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Read a checkpoint in torch's zip or legacy format.

    Args:
        path: the result of `torch.save(model.state_dict(), path)`.

    Returns:
        The tensors by name, with their stored shapes and dtypes.

    Raises:
        UserError: if the file is corrupt, or contains anything other than a state dict.
    """
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            state, read_storage = (_read_zip if is_zip else _read_legacy)(file, path)
            if not isinstance(state, dict) or not all(isinstance(value, _Tensor) for value in state.values()):
                raise UserError(f"{path} is not a dictionary of tensors. Save only the model's state_dict().")
            _validate_size(sum(4 * math.prod(tensor.shape) for tensor in state.values()))
            return {str(name): _create_array(tensor, read_storage(tensor.storage)) for name, tensor in state.items()}
    except UserError:
        raise
    except Exception as error:  # a corrupt pickle can raise any exception
        raise UserError(
            f"{path} is truncated, or is not a PyTorch checkpoint ({str(error)[:200]}). Download or save it again."
        ) from error


def _read_zip(file: IO[bytes], path: Path) -> tuple[Any, Callable[[str], np.ndarray]]:
    archive = zipfile.ZipFile(file)
    _validate_size(sum(member.file_size for member in archive.infolist()))
    root = archive.namelist()[0].partition("/")[0]
    if f"{root}/byteorder" in archive.namelist() and archive.read(f"{root}/byteorder") != b"little":
        raise ValueError("it is big-endian")
    with archive.open(f"{root}/data.pkl") as pickled:
        unpickler = _Unpickler(pickled, path)
        return unpickler.load(), lambda key: np.frombuffer(archive.read(f"{root}/data/{key}"), unpickler.dtypes[key])


def _read_legacy(file: IO[bytes], path: Path) -> tuple[Any, Callable[[str], np.ndarray]]:
    """Read five pickles (a magic number, a version, the system, the state, the storages' keys), then the storages."""
    if _Unpickler(file, path).load() != _LEGACY_MAGIC:
        raise ValueError("its magic number is wrong")
    for _ in range(2):
        _Unpickler(file, path).load()
    unpickler = _Unpickler(file, path)
    state, storages = unpickler.load(), {}
    for key in _Unpickler(file, path).load():
        size = int.from_bytes(file.read(8), "little") * unpickler.dtypes[key].itemsize
        _validate_size(size)
        storages[key] = np.frombuffer(file.read(size), unpickler.dtypes[key])
    return state, storages.__getitem__


def _validate_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it declares more than {MAX_BYTES >> 30} GB")


def _create_array(tensor: _Tensor, storage: np.ndarray) -> np.ndarray:
    """Copy `tensor` out of `storage`. NumPy rejects a view that extends beyond its buffer."""
    if min((tensor.offset, *tensor.shape, *tensor.strides)) < 0 or not storage.size:
        raise ValueError("a tensor lies outside its data")
    strides = [stride * storage.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, storage.dtype, storage, tensor.offset * storage.itemsize, strides).copy()
