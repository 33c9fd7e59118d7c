"""Restoration of one block of a channel, from the file's units to the file's units."""

import itertools
import math
from pathlib import Path

import numpy as np
from scipy import ndimage

from resmatch_jax.inference.tiling import Region, Tile
from resmatch_jax.isotropic.methods.registry import create_method
from resmatch_jax.isotropic.model import ChannelModel
from resmatch_jax.isotropic.prediction.fusion import SectionFusion, get_psf_box_shape
from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.stack.plane_gains import estimate_plane_gains, find_slab_boundaries, measure_plane_level
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.isotropic.stack.statistics import ChannelSample
from resmatch_jax.preprocessing.invalid_pixels import PixelClass


class BlockPredictor:
    """Restores blocks of one channel.

    Args:
        sample: the channel and its noise model.
        model: the channel's trained model.
        prior: the prior that `model` was trained with, for this channel's noise.
        work_directory: where a prior that is trained stores its checkpoints.
    """

    def __init__(self, sample: ChannelSample, model: ChannelModel, prior: Prior, work_directory: Path) -> None:
        self._sample, self._model, self._prior, self._work_directory = sample, model, prior, work_directory
        self._fusion = SectionFusion(create_method(prior.config), model.params, model.psf, prior.conserves_intensity)
        self._gains_by_time: dict[int, np.ndarray] = {}

    def restore_block(self, time: int, tile: Tile) -> dict[str, np.ndarray]:
        """Return the "mean" and "std" of `tile.core`, in the file's units. `tile` indexes the isotropic volume."""
        camera, z_ratio, core = self._sample.camera, self._sample.z_ratio, tile.core_in_window
        z, rows, columns = tile.window
        plane_span = slice(math.ceil(z.start / z_ratio), math.ceil(z.stop / z_ratio))
        planes = self._sample.channel.read_planes(time, (plane_span, rows, columns))
        depths = z_ratio * (plane_span.start + np.arange(len(planes.values))) - z.start
        planes = Planes(camera.normalize(planes.values), planes.classes, depths, z.stop - z.start)

        negative_offsets, gains = camera.estimate_negative_offset(planes.values), self._get_gains(time)[plane_span]
        planes = planes.replace_values((planes.values - negative_offsets) / gains).extrapolate_into_padding()
        prior = self._fit_prior(planes, find_slab_boundaries(gains), self._work_directory / f"field_of_time_{time}")
        mean, std = self._apply_network(prior, planes.interpolate_volume(), core)
        std = np.maximum(std, self._compute_saturation_std(planes, mean, core))

        gain = planes.interpolate_volume(gains, order=1)[core[0]]
        mean = camera.offset + camera.scale * (gain * mean + planes.interpolate_volume(negative_offsets, order=1)[core])
        std = camera.scale * gain * std
        if (is_padding := planes.get_class_mask(PixelClass.PADDING)).any():
            channel = self._sample.channel
            stored = channel.stack.image.read(T=time, C=channel.index, Z=plane_span, Y=rows, X=columns)
            is_padding, stored = (planes.repeat_nearest_planes(array)[core] for array in (is_padding, stored))
            mean[is_padding], std[is_padding] = stored[is_padding], 0
        return {"mean": mean, "std": std}

    def _get_gains(self, time: int) -> np.ndarray:
        """Return the plane gains of a time point. They are measured on whole planes, so that all blocks agree."""
        if time not in self._gains_by_time:
            channel, camera = self._sample.channel, self._sample.camera
            planes = (channel.read_plane(time, z) for z in range(channel.stack.image.get_size("Z")))
            levels = [measure_plane_level(camera.normalize(plane.filled), plane.valid_mask) for plane in planes]
            self._gains_by_time[time] = estimate_plane_gains(levels)
        return self._gains_by_time[time]

    def _fit_prior(self, planes: Planes, boundaries: list[int], run_directory: Path) -> np.ndarray:
        """Fit each slab separately. An object's blur ends at a cut, which one fit would explain by a false spot."""
        cuts = (math.ceil((planes.depths[index - 1] + planes.depths[index]) / 2) for index in boundaries[1:-1])
        spans = zip(itertools.pairwise(boundaries), itertools.pairwise([0, *cuts, planes.volume_depth]), strict=True)
        slabs = [
            self._prior.fit_volume(planes.select_slab(slice(*span), slice(*volume_span)), run_directory / str(span[0]))
            for span, volume_span in spans
        ]
        return np.concatenate(slabs) if len(slabs) > 1 else slabs[0]

    def _apply_network(self, prior: np.ndarray, observed: np.ndarray, core: Region) -> tuple[np.ndarray, np.ndarray]:
        """Return the normalized mean and calibrated σ. Exceptionally bright objects are scaled to the trained range."""
        calibrate, camera = self._model.metadata.calibration, self._sample.camera
        max_level = (self._sample.bright_object_threshold - camera.offset) / camera.scale
        if prior.max() <= max_level:
            mean, std = self._fusion.restore_volume(prior, observed, core)
            return mean, calibrate(std)
        box_shape = np.array(get_psf_box_shape(self._model.psf))
        log_scale = np.log(np.maximum(ndimage.maximum_filter(prior, box_shape) / np.float32(max_level), 1))
        scale = np.exp(ndimage.uniform_filter(log_scale, box_shape, output=log_scale), out=log_scale)
        mean, std = self._fusion.restore_volume(prior / scale, observed / scale, core)
        return scale[core] * mean, scale[core] * calibrate(std)

    def _compute_saturation_std(self, planes: Planes, mean: np.ndarray, core: Region) -> np.ndarray | float:
        """Return a lower bound on σ: the signal itself at saturated voxels, whose true value has no upper bound."""
        is_saturated = planes.get_class_mask(PixelClass.SATURATED)
        if not is_saturated.any():
            return 0.0
        clip_levels = planes.interpolate_volume(planes.values * is_saturated, order=1)[core]
        return np.maximum(clip_levels, mean * planes.repeat_nearest_planes(is_saturated)[core])
