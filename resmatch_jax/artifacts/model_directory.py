"""Model directories: `model.json` contains the metadata and `weights.npz` the arrays. Neither can contain code."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from flax import traverse_util

from resmatch_jax.artifacts.migrations import FORMAT_VERSION, migrate_model_metadata
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import write_bytes, write_json
from resmatch_jax.storage.paths import PathLike, as_path

SHIPPED_MODELS_DIRECTORY = Path(__file__).parents[1] / "shipped"

Params = dict[str, Any]


def save_model(directory: PathLike, kind: str, metadata: Any, params: Params | None) -> None:
    """Write a model whose `metadata` is a dataclass. Without `params`, the stored weights are kept."""
    # The metadata is written first: a crash between the two must not leave an old calibration on new weights.
    header = {"format_version": FORMAT_VERSION, "kind": kind}
    write_json(as_path(directory) / "model.json", header | msgspec.to_builtins(metadata))
    if params is not None:
        archive = io.BytesIO()
        np.savez(archive, **traverse_util.flatten_dict(params, sep="/"))
        write_bytes(as_path(directory) / "weights.npz", archive.getvalue())


def model_exists(directory: PathLike) -> bool:
    """Return whether `directory` contains a `model.json`."""
    return (as_path(directory) / "model.json").exists()


def resolve_model_path(name_or_directory: PathLike) -> Path:
    """Return the user's model directory of this name or, if there is none, that of the shipped model."""
    shipped_directories = {path.parent.name: path.parent for path in SHIPPED_MODELS_DIRECTORY.glob("*/model.json")}
    if model_exists(name_or_directory):
        return as_path(name_or_directory)
    if name_or_directory in shipped_directories:
        return as_path(shipped_directories[str(name_or_directory)])
    raise UserError(
        f"{name_or_directory}: is not a model, because it contains no model.json. "
        f"Pass a run directory or one of the shipped models: {', '.join(sorted(shipped_directories))}."
    )


def is_shipped(name_or_directory: PathLike) -> bool:
    """Return whether the model is one of those in the package."""
    return resolve_model_path(name_or_directory).resolve().parent == SHIPPED_MODELS_DIRECTORY.resolve()


def load_model[Metadata](name_or_directory: PathLike, kind: str, schema: type[Metadata]) -> tuple[Metadata, Params]:
    """Return the migrated metadata, as an instance of `schema`, and the float32 weights of a model of `kind`."""
    directory = resolve_model_path(name_or_directory)
    try:
        stored = json.loads((directory / "model.json").read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{directory}: was saved by a newer release. Upgrade resmatch-jax to open it.")
        if stored["kind"] != kind:
            raise UserError(f"{directory}: contains a model of kind '{stored['kind']}'. Pass one of kind '{kind}'.")
        with np.load(io.BytesIO((directory / "weights.npz").read_bytes()), allow_pickle=False) as archive:
            arrays = {name: archive[name].astype(np.float32) for name in archive.files}
        params = traverse_util.unflatten_dict(arrays, sep="/")
        metadata = msgspec.convert(migrate_model_metadata(stored, params), schema)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, msgspec.ValidationError) as error:
        raise UserError(f"{directory}: the model is corrupt ({error}). Copy or train it again.") from error
    if invalid_names := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise UserError(
            f"{directory}: weights.npz contains NaN or infinite values, in {invalid_names[0]}. Copy or train it again."
        )
    return metadata, params
