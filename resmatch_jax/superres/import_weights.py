"""Convert the authors' PyTorch checkpoints to models."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from resmatch_jax.artifacts import model_directory
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.intensity import Normalization
from resmatch_jax.published.subsets import EULER_STEPS, INPUT_PIXEL_SIZE, SCALE, SUBSETS, Subset, get_subset
from resmatch_jax.storage.download import compute_sha256
from resmatch_jax.storage.locks import lock_directory
from resmatch_jax.storage.paths import PathLike, as_path
from resmatch_jax.storage.torch_checkpoint import read_state_dict
from resmatch_jax.superres.config import NetworkConfig
from resmatch_jax.superres.metadata import FixedNormalization, ModelMetadata
from resmatch_jax.superres.methods.registry import build_method
from resmatch_jax.superres.model import Model, load

logger = logging.getLogger(__name__)


def import_weights(weights: PathLike, subset: str, out: PathLike | None = None) -> Model:
    """Convert a checkpoint of the authors' code to a model, without PyTorch.

    Args:
        weights: the path of a .pth state dict.
        subset: the training subset (ccp, er, factin, mt or mt_noisy), which determines the normalization.
        out: a directory in which to save the model. It must not hold a different model.

    Returns:
        An uncalibrated `paper` model that samples in 19 Euler steps.
    """
    metadata, path = _build_metadata(get_subset(subset)), as_path(weights)
    state = read_state_dict(path)
    _validate_subset(path, subset)
    model = Model(metadata, _convert_and_validate(state, metadata, path), subset if out is None else as_path(out).name)
    if out is not None:
        with lock_directory(out):
            if not model_directory.model_exists(out):
                model.save(out)
            elif not _is_same_model(load(out), model):
                raise UserError(f"{out} already holds a different model. Pass another --out.")
    if subset == "mt_noisy":
        logger.warning(
            "The mt_noisy weights expect noise that was added after 2×2 pixel repetition, as in the authors' "
            "two-plane files. For raw camera images, import the mt weights."
        )
    return model


def _build_metadata(subset: Subset) -> ModelMetadata:
    mean, std = subset.input
    normalization = FixedNormalization(
        Normalization(mean, std), Normalization(*subset.target), (mean, mean), (std, std)
    )
    network = NetworkConfig("paper", sampling_steps=EULER_STEPS)
    return ModelMetadata(
        network, SCALE, units=normalization, pixel_sizes=(INPUT_PIXEL_SIZE, INPUT_PIXEL_SIZE), is_imported=True
    )


def _validate_subset(path: Path, subset: str) -> None:
    """Reject another subset's checkpoint: a wrong normalization gives plausible but incorrect images."""
    published_subset = {constants.weights_sha256: name for name, constants in SUBSETS.items()}.get(compute_sha256(path))
    if published_subset is None:
        logger.warning(f"{path} is not a published checkpoint. Using the normalization of {subset}.")
    elif published_subset != subset:
        raise UserError(
            f"{path} holds the authors' weights for {published_subset}, not {subset}. Pass --subset {published_subset}."
        )


def _convert_and_validate(state: dict[str, np.ndarray], metadata: ModelMetadata, path: Path) -> model_directory.Params:
    def get_shapes(params: Any) -> dict[str, tuple[int, ...]]:
        return {name: leaf.shape for name, leaf in traverse_util.flatten_dict(params, sep="/").items()}

    remedy = "Pass a checkpoint of ResMatching's network, such as best_model.pth."
    try:
        params = convert_state_dict({name.removeprefix("module."): tensor for name, tensor in state.items()})
    except ValueError as error:
        raise UserError(f"{path} holds the layers of a different architecture. {remedy}") from error
    actual = get_shapes(params)
    expected = get_shapes(jax.eval_shape(build_method(metadata).init, jax.random.key(0)))
    if mismatched := sorted(name for name in actual | expected if actual.get(name) != expected.get(name)):
        raise UserError(
            f"{path}: {len(mismatched)} tensors are missing, extra or misshapen, such as {mismatched[0]}. {remedy}"
        )
    if not all(np.isfinite(tensor).all() for tensor in state.values()):
        raise UserError(f"{path} has NaN or infinite weights, so its training diverged. Pass an earlier checkpoint.")
    return params


def _is_same_model(stored: Model, new: Model) -> bool:
    """Compare two models, ignoring a calibration of `stored` that was fitted after the import."""
    metadata = dataclasses.replace(stored.description, calibration=None)
    return Model(metadata, stored.params).fingerprint == new.fingerprint


_BLOCK_SUBLAYER_PATTERN = r"\.(in_layers\.\d|emb_layers\.\d|out_layers\.\d|skip_connection|norm|qkv|proj_out)$"


def convert_state_dict(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the Flax parameters of `PaperUNet`, given the arrays of a PyTorch `state` dict by name."""
    params = {}
    for name, tensor in state.items():
        layer, _, kind = name.rpartition(".")
        path = re.sub(_BLOCK_SUBLAYER_PATTERN, r"/\1", layer).replace(".", "_")
        array = np.asarray(tensor, np.float32)
        if kind == "bias":
            params[f"{path}/bias"] = array
        elif array.ndim == 1:
            params[f"{path}/scale"] = array
        elif array.shape[2:] == (3, 3):
            params[f"{path}/kernel"] = array.transpose(2, 3, 1, 0)
        else:  # a linear layer, or a 1×1 convolution
            params[f"{path}/kernel"] = array.reshape(array.shape[:2]).T
    return traverse_util.unflatten_dict(params, sep="/")
