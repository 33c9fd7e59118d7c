"""The output directory of an `isotropic` or `psf` job, and the stages that are cached in it until the job succeeds."""

import hashlib
import io
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from resmatch_jax.artifacts.job_directory import JobLayout, Migration, acquire_directory
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import write_bytes
from resmatch_jax.storage.paths import PathLike, as_path, remove_path

Arrays = dict[str, np.ndarray]

_STAGES_DIRECTORY = ".stages"


def resolve_output_directory(out: PathLike | None) -> Path | None:
    """Return `out` as a path, after checking that neither it nor one of its parents is a file."""
    if out is None:
        return None
    directory = as_path(out)
    for path in (directory, *directory.parents):
        if isinstance(path, Path) and path.is_file():  # an object in a bucket may have the name of a directory
            raise UserError(f"Cannot create the directory {directory}: {path} is a file. Specify another --out.")
    return directory


def get_job_layout(name: str, output_names: Sequence[str] = ()) -> JobLayout:
    """Return the file names of the job `name`, which is "isotropic" or "psf"."""
    return JobLayout(f".{name}-job.json", f"{_STAGES_DIRECTORY}/{name}", output_names)


@contextmanager
def acquire_job_directory(
    out: Path | None,
    name: str,
    settings: Mapping[str, Any],
    output_names: Sequence[str],
    /,
    *,
    migrate: Migration | None = None,
    **defaults: Any,
) -> Iterator[Path]:
    """Apply `acquire_directory` to the output directory of a job.

    Args:
        out: The output directory, or None for a job that returns its results in memory.
        name: The job's name. Jobs of different names may use one directory in turn.
        settings: The job's settings and a digest of its data.
        output_names: The files and directories that the job writes in `out`.
        migrate: Converts a record of an earlier release to the current format.
        **defaults: Values of the settings that the record may lack. A section is a mapping or a dataclass.

    Yields:
        The directory for cached stages. It is deleted when the block ends without an exception.
    """
    if out is None:
        with tempfile.TemporaryDirectory(prefix="resmatch-") as temporary_directory:
            yield Path(temporary_directory)
        return
    layout = get_job_layout(name, output_names)
    with acquire_directory(out, layout, settings, migrate, defaults):
        yield out / layout.state_name
        with suppress(OSError):  # the results are complete even if the cache cannot be deleted
            remove_path(out / layout.state_name)
            (out / _STAGES_DIRECTORY).rmdir()  # fails while it contains the stages of another job


def load_or_compute(path: Path, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
    """Return the arrays cached at `path`, or call `compute` and cache its result.

    Args:
        path: The cache file. Its suffix is replaced by `.npz`.
        compute: Returns arrays, numbers or strings by name.

    Returns:
        The result of `compute`, with every value as a NumPy array.
    """
    path = path.with_suffix(".npz")
    if path.exists():
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    arrays = {name: np.asarray(value) for name, value in compute().items()}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_bytes(path, buffer.getvalue())
    return arrays


def hash_arrays(arrays: Any) -> str:
    """Return a digest of a pytree of arrays for a job's record, or "none" for an empty pytree."""
    content = b"".join(np.asarray(leaf, np.float32).tobytes() for leaf in jax.tree.leaves(arrays))
    return hashlib.blake2b(content, digest_size=8).hexdigest() if content else "none"
