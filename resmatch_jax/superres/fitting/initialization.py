"""The state that a run starts from: a new network, a model to fine-tune, or its own earlier attempt."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from resmatch_jax.artifacts import job_directory, model_directory
from resmatch_jax.errors import UserError
from resmatch_jax.runtime.distributed import broadcast_from_main, synchronize_errors
from resmatch_jax.storage.paths import PathLike
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.base import Method
from resmatch_jax.superres.model import Model, load
from resmatch_jax.training.step import create_params


class StartingPoint(NamedTuple):
    """What a run reads before it trains.

    Attributes:
        initial_model: The model of `--init`.
        initial_fingerprint: The fingerprint of that model when the run began.
        stored_model: The model that an earlier attempt of this run exported.
        revision: The revision of `fast` that the run must use, or None if the config decides.
    """

    initial_model: Model | None
    initial_fingerprint: str | None
    stored_model: Model | None
    revision: int | None


def read_starting_point(output_directory: PathLike, init: PathLike | Model | None, sampler_only: bool) -> StartingPoint:
    """Load the model of `init` and whatever an earlier attempt left in `output_directory`. Call it on every host."""
    with synchronize_errors():
        record = job_directory.read_run_settings(output_directory)
        stored_model = _load_stored_model(output_directory) if record else None
        is_shipped = init is not None and not isinstance(init, Model) and model_directory.is_shipped(init)
        initial_model: Model | None
        if is_shipped and stored_model and record.get("init"):  # the shipped weights may have changed since
            initial_model, fingerprint = stored_model, record["init"]
        else:
            initial_model = None if init is None else load(init)
            fingerprint = initial_model.fingerprint if initial_model else None

    revision = 0
    if stored_model:
        revision = stored_model.description.network.revision
    elif record:
        revision = record["network"].get("revision", 2)
    elif initial_model:  # a new sampler upgrades revision 1, whose encoder is that of revision 2
        revision = max(initial_model.description.network.revision, 2 if sampler_only else 1)
    return StartingPoint(initial_model, fingerprint, stored_model, int(broadcast_from_main(np.array(revision))) or None)


def _load_stored_model(output_directory: PathLike) -> Model | None:
    try:
        return load(output_directory) if model_directory.model_exists(output_directory) else None
    except UserError:  # the run was killed during its first export
        return None


def resolve_metadata(data_metadata: ModelMetadata, initial_model: Model | None, sampler_only: bool) -> ModelMetadata:
    """Return the trained model's metadata: that of the data or, if the encoder is frozen, that of the initial model."""
    if initial_model is None:
        if sampler_only:
            raise UserError("--sampler-only requires a trained model of the fast network. Pass one as --init.")
        return data_metadata
    name, initial = initial_model.name, initial_model.description
    if initial.scale != data_metadata.scale:
        raise UserError(
            f"--init {name} has scale {initial.scale}, but the training images have scale {data_metadata.scale}. "
            "Train without --init."
        )
    if not sampler_only:
        return data_metadata
    if (initial.units, initial.offset) != (data_metadata.units, data_metadata.offset):
        raise UserError(
            f"--sampler-only requires the units and offset of --init {name}, and these images have others. "
            "Pass the original training data, or omit --sampler-only."
        )
    return dataclasses.replace(initial, network=data_metadata.network)


def initialize_params(method: Method, start: StartingPoint, seed: int) -> PyTree:
    """Return the initial model's parameters, with random values for any that it lacks."""
    if start.initial_model is None:
        return create_params(method.init, seed)
    if start.initial_model.description.network.revision == start.revision:
        return start.initial_model.params
    return create_params(method.init, seed) | start.initial_model.params
