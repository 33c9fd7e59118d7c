"""Restoration of a stack of any size, one block at a time."""

import functools
import math
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from resmatch_jax.data.writers import Writer
from resmatch_jax.inference.tiling import Tile, choose_window_size, plan_tiles, round_up
from resmatch_jax.isotropic.job import load_or_compute
from resmatch_jax.isotropic.methods.registry import create_method
from resmatch_jax.isotropic.model import ChannelModel
from resmatch_jax.isotropic.prediction.block import BlockPredictor
from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.stack.statistics import ChannelSample
from resmatch_jax.isotropic.stack.validation import Stack
from resmatch_jax.optics.kernels import measure_fwhm

# Deconvolution has no finite receptive field. With a halo of this many FWHMs, plus this many voxels for the network,
# the difference from an untiled result is far below the restoration error.
_HALO_FWHM_COUNT, _NETWORK_HALO = 2.5, 8


def plan_blocks(stack: Stack, psf: np.ndarray, prior: Prior) -> list[Tile]:
    """Divide the isotropic volume into blocks.

    Args:
        stack: the input stack.
        psf: the PSF on cubic voxels, whose size determines the halo.
        prior: the prior, with the workflow's settings.

    Returns:
        Tiles in ZYX voxels. Each window has about `block_megavoxels`, and lies inside the volume.
    """
    shape, size_multiple = stack.isotropic_shape, create_method(prior.config).size_multiple
    voxel_budget = 1e6 * prior.config.block_megavoxels
    if not prior.supports_tiling or math.prod(shape) <= voxel_budget:
        return plan_tiles(shape, shape, (0, 0, 0))
    axial_fwhm, lateral_fwhm = measure_fwhm(psf)
    psf_radii = (
        _HALO_FWHM_COUNT * max(axial_fwhm, stack.z_ratio),
        *(max(_HALO_FWHM_COUNT * lateral_fwhm, size / 2) for size in psf.shape[1:]),
    )
    halos = [round_up(math.ceil(radius) + _NETWORK_HALO, size_multiple) for radius in psf_radii]
    window_shape: list[int] = []
    for axis, (size, halo) in enumerate(zip(shape, halos, strict=True)):
        # Window sizes in proportion to their halos minimize the overlap.
        target_size = halo * (voxel_budget / math.prod(window_shape) / math.prod(halos[axis:])) ** (1 / (3 - axis))
        core_size = max(int(target_size) - 2 * halo, halo)
        window_shape.append(min(choose_window_size([size], halo, core_size, size_multiple), size))
    return [
        Tile(tuple(slice(w.start, min(w.stop, size)) for w, size in zip(tile.window, shape, strict=True)), tile.core)
        for tile in plan_tiles(shape, window_shape, halos)
    ]


def restore_channel(
    sample: ChannelSample,
    model: ChannelModel,
    prior: Prior,
    writers: tuple[Writer, Writer],
    work_directory: Path,
    is_resumable: bool,
) -> None:
    """Restore every time point of one channel.

    Args:
        sample: the channel and its noise model.
        model: the channel's trained model.
        prior: the prior that `model` was trained with, for this channel's noise.
        writers: receive the mean and the standard deviation, in the file's units.
        work_directory: where the stages are stored.
        is_resumable: whether to store each block as a stage.
    """
    stack, predictor = sample.channel.stack, BlockPredictor(sample, model, prior, work_directory)
    tiles = plan_blocks(stack, model.psf, prior)
    blocks = [(time, tile) for time in range(stack.image.get_size("T")) for tile in tiles]
    for index, (time, tile) in enumerate(tqdm(blocks, desc="restoring", disable=None if len(blocks) > 1 else True)):
        restore_block = functools.partial(predictor.restore_block, time, tile)
        stage_path = work_directory / f"block_{index}_of_{prior.config.block_megavoxels * 1e6:.0f}"
        arrays = load_or_compute(stage_path, restore_block) if is_resumable and len(blocks) > 1 else restore_block()
        for writer, name in zip(writers, ("mean", "std"), strict=True):
            writer.write(arrays[name], T=time, C=sample.channel.index, **dict(zip("ZYX", tile.core, strict=True)))
