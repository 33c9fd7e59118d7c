"""A trained isotropic model: a PSF and a network for each channel of one microscope."""

import math
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
from jaxtyping import Float, PyTree

from resmatch_jax.artifacts import model_directory
from resmatch_jax.errors import UserError
from resmatch_jax.inference.calibration import Calibration
from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.methods.registry import create_method
from resmatch_jax.isotropic.stack.noise_model import Camera
from resmatch_jax.isotropic.stack.validation import Stack
from resmatch_jax.storage.paths import PathLike

MODEL_KIND = "isotropic"
_VOXEL_SIZE_TOLERANCE = 0.03


@dataclass(frozen=True)
class ChannelMetadata:
    """One channel's entry in model.json.

    Attributes:
        psf_origin: a description of how the PSF was obtained.
        iterations: the iteration count of the grid prior that the network was trained with.
        camera: the noise model of the training stack.
        calibration: the map from the network's σ to the calibrated one, in normalized units.
        lateral_track: the scores on the held-out lateral slices, by method and metric.
    """

    psf_origin: str
    iterations: int
    camera: Camera
    calibration: Calibration
    lateral_track: dict[str, dict[str, float]]


@dataclass(frozen=True)
class ChannelModel:
    """One channel's metadata, its PSF on cubic voxels, and its network's parameters."""

    metadata: ChannelMetadata
    psf: Float[np.ndarray, "z y x"]
    params: PyTree


@dataclass(frozen=True)
class _ModelMetadata:
    config: IsotropicConfig
    pixel_um: float
    ratio: float
    channels: tuple[ChannelMetadata, ...]


@dataclass(frozen=True)
class IsotropicModel:
    """The model that `restore_isotropic` trains, and accepts as `model`.

    Attributes:
        config: the settings that it was trained with.
        pixel_um: the pixel size of the training stack, in µm.
        ratio: the plane spacing of the training stack, in pixels.
        channels: the model of each channel.
    """

    config: IsotropicConfig
    pixel_um: float
    ratio: float
    channels: tuple[ChannelModel, ...]

    def save(self, directory: PathLike) -> None:
        """Write model.json and weights.npz to `directory`."""
        metadata = _ModelMetadata(self.config, self.pixel_um, self.ratio, tuple(c.metadata for c in self.channels))
        arrays = {f"channel_{i}": {"psf": c.psf, "network": c.params} for i, c in enumerate(self.channels)}
        model_directory.save_model(directory, MODEL_KIND, metadata, arrays)

    @classmethod
    def load(cls, directory: PathLike) -> Self:
        """Read the model that `save` wrote to `directory`."""
        metadata, arrays = model_directory.load_model(directory, MODEL_KIND, _ModelMetadata)
        expected_shapes = jax.tree.map(np.shape, jax.eval_shape(create_method(metadata.config).init, jax.random.key(0)))
        channels = []
        for index, channel_metadata in enumerate(metadata.channels):
            stored = arrays.get(f"channel_{index}", {})
            if np.ndim(stored.get("psf")) != 3 or jax.tree.map(np.shape, stored.get("network")) != expected_shapes:
                raise UserError(f"{directory}: weights.npz does not match model.json. Copy or train the model again.")
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(stored)):
                raise UserError(f"{directory}: weights.npz has NaN or infinite values. Copy or train the model again.")
            channels.append(ChannelModel(channel_metadata, stored["psf"], stored["network"]))
        return cls(metadata.config, metadata.pixel_um, metadata.ratio, tuple(channels))

    def validate_stack(self, stack: Stack) -> None:
        """Raise a `UserError` unless `stack` has the channel count and the voxel size of the training stack."""
        source, channel_count = stack.image.source, stack.image.get_size("C")
        if channel_count != len(self.channels):
            raise UserError(
                f"{source} has {channel_count} channels, but the model was trained on {len(self.channels)}. "
                "Each channel has its own PSF: pass a stack with the same channels, or omit --model."
            )
        sizes = ((stack.pixel_size, self.pixel_um), (stack.z_ratio, self.ratio))
        if not all(math.isclose(actual, expected, rel_tol=_VOXEL_SIZE_TOLERANCE) for actual, expected in sizes):
            raise UserError(
                f"{source} has voxels of {stack.z_ratio * stack.pixel_size:.4g} × {stack.pixel_size:.4g} µm (Z × XY), "
                f"but the model was trained on {self.ratio * self.pixel_um:.4g} × {self.pixel_um:.4g} µm. "
                "Omit --model to train on this stack, or correct its voxel size with --voxel Z Y X."
            )
