"""Training of one channel's model on its own stack: the PSF, the pairs, the network and its calibration.

Each stage is stored in the job's work directory, under a name and with keys that an interrupted job reads again.
"""

import dataclasses
import functools
import logging
import math
import time
from pathlib import Path

import numpy as np
from jaxtyping import PyTree

from resmatch_jax.evaluation.lpips import Lpips
from resmatch_jax.evaluation.tracks import score_lateral_track
from resmatch_jax.inference.calibration import fit_calibration
from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.fitting.pair_sources import PairSource, create_pair_source
from resmatch_jax.isotropic.fitting.pairs import (
    Specimen,
    TrainingVolumes,
    make_training_volumes,
    rotate_specimens,
    split_validation_strip,
)
from resmatch_jax.isotropic.fitting.patches import PatchSampler
from resmatch_jax.isotropic.job import load_or_compute
from resmatch_jax.isotropic.methods.base import SectionMethod
from resmatch_jax.isotropic.methods.registry import create_method
from resmatch_jax.isotropic.model import ChannelMetadata, ChannelModel
from resmatch_jax.isotropic.prediction.fusion import SectionFusion
from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.psf.blind import estimate_blind_psf
from resmatch_jax.isotropic.stack.deconvolution import select_iteration_count
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.isotropic.stack.statistics import ChannelSample
from resmatch_jax.isotropic.stack.validation import get_min_shape
from resmatch_jax.training.loop import Task, fit
from resmatch_jax.training.step import create_params

log = logging.getLogger(__name__)

_MEGAVOXELS_PER_MINUTE = 4.0  # Limits the pairs, so that a short run has time left for training.
_PREDICTION_COST_RATIO = 1.6  # The time to restore a voxel over the time to make a voxel of pairs, on simulated stacks.
_MIN_TRAINING_TIME_FRACTION = 0.3
_OVERHEAD_SECONDS = 20.0  # Startup, compilation, calibration and the report.
_CROSS_VALIDATION_WIDTH = 96


def train_channel_model(
    sample: ChannelSample,
    measured_psf: np.ndarray | None,
    config: IsotropicConfig,
    work_directory: Path,
    lpips: Lpips | None,
) -> ChannelModel:
    """Train and calibrate the model of one channel.

    Args:
        sample: the channel's noise model and sample blocks.
        measured_psf: the PSF on cubic voxels, or None to estimate it.
        config: the workflow's settings.
        work_directory: where the stages are stored.
        lpips: adds LPIPS to the scores on the validation strip.

    Returns:
        The PSF, the network's parameters and their metadata.
    """
    start_time, stack = time.monotonic(), sample.channel.stack
    minutes = config.training.minutes / stack.image.get_size("C")
    optics = load_or_compute(
        work_directory / "psf", functools.partial(_estimate_optics, sample, measured_psf, config, work_directory)
    )
    iteration_count = int(optics["iterations"])
    source = create_pair_source(config, optics["psf"], sample.camera, optics.get("library"))
    prior = source.create_prior(min(iteration_count, config.prior.most_iterations))

    log.info("Making pairs from the lateral slices")
    megavoxels = min(config.pairs.megavoxels, math.inf if config.training.steps else _MEGAVOXELS_PER_MINUTE * minutes)
    specimens = _estimate_specimens(sample, source, iteration_count, megavoxels, work_directory)
    (validation, *volumes), seconds_per_voxel = _make_pairs(
        specimens, sample.z_ratio, source, prior, megavoxels, work_directory
    )
    if source.has_isotropic_specimen:
        volumes += [TrainingVolumes(*(array.swapaxes(1, 2) for array in arrays)) for arrays in volumes]

    voxel_count = math.prod(stack.isotropic_shape) * stack.image.get_size("T") + validation.prior.size
    reserved_seconds = _PREDICTION_COST_RATIO * seconds_per_voxel * voxel_count + _OVERHEAD_SECONDS
    remaining_minutes = minutes - (time.monotonic() - start_time + reserved_seconds) / 60
    # The budget is a stage, so that a resumed run has the same learning-rate schedule.
    budget = load_or_compute(
        work_directory / "budget", lambda: {"minutes": max(remaining_minutes, _MIN_TRAINING_TIME_FRACTION * minutes)}
    )
    method = create_method(config)
    params = _train_network(method, volumes, float(budget["minutes"]), work_directory / "network")

    fusion = SectionFusion(method, params, optics["psf"], prior.conserves_intensity)
    mean, std = fusion.restore_volume(validation.prior, validation.observed)
    # A strip without valid voxels still has the camera's noise, on a smooth specimen.
    valid_mask = validation.valid_mask | ~validation.valid_mask.any()
    calibration = fit_calibration(std[valid_mask], (mean - validation.target)[valid_mask])
    scores = _score_validation_strip(validation, mean, lpips)
    metadata = ChannelMetadata(str(optics["origin"]), prior.iteration_count, sample.camera, calibration, scores)
    return ChannelModel(metadata, optics["psf"].astype(np.float32), params)


def _estimate_optics(
    sample: ChannelSample, psf: np.ndarray | None, config: IsotropicConfig, work_directory: Path
) -> dict[str, np.ndarray | str | int]:
    """Return the PSF, its origin, SFE-Net's kernels if it is used, and the cross-validated iteration count."""
    stage: dict[str, np.ndarray | str | int] = {"origin": "measured"}
    if psf is None:
        log.info("Estimating the PSF")
        estimate = estimate_blind_psf(sample, config, work_directory / "sfe", run_sfe=config.psf.estimator == "sfe")
        psf, stage["origin"] = estimate.psf, estimate.origin
        if estimate.section_kernels and config.psf.kernels == "physical":
            stage["library"] = estimate.section_kernels.resample_to_stack_pixels()
    kernel, _ = create_pair_source(config, psf, sample.camera).get_blur()
    crop = _select_max_variance_crop(sample.blocks[0], _CROSS_VALIDATION_WIDTH)
    count = select_iteration_count(crop, kernel, sample.camera, config.prior.most_iterations, config.training.seed)
    return stage | {"psf": psf, "iterations": count}


def _select_max_variance_crop(block: Planes, width: int) -> Planes:
    rows, columns = (np.linspace(0, max(size - width, 0), 4).astype(int) for size in block.values.shape[1:])
    crops = (block.crop_laterally(slice(y, y + width), slice(x, x + width)) for y in rows for x in columns)
    return max(crops, key=lambda crop: crop.values.var())


def _estimate_specimens(
    sample: ChannelSample, source: PairSource, iteration_count: int, megavoxels: float, work_directory: Path
) -> list[Specimen]:
    """Estimate the specimen in as many sample blocks as `megavoxels` of pairs need."""
    voxel_budget = 1e6 * max(megavoxels / 2, 1.5) / sample.z_ratio  # Each block gives one pair per lateral axis.
    first = sample.blocks[0].values
    width = max(round(math.sqrt(voxel_budget / len(first))), get_min_shape(sample.z_ratio)[1])

    def estimate_specimen(index: int, block: Planes) -> Specimen:
        crop = _select_max_variance_crop(block, width)
        stage = load_or_compute(
            work_directory / f"specimen_{index}", lambda: {"density": source.estimate_specimen(crop, iteration_count)}
        )
        return Specimen(stage["density"], crop.repeat_nearest_planes(crop.valid_mask))

    return [estimate_specimen(*item) for item in enumerate(sample.blocks[: max(1, int(voxel_budget / first.size))])]


def _make_pairs(
    specimens: list[Specimen], z_ratio: float, source: PairSource, prior: Prior, megavoxels: float, work_directory: Path
) -> tuple[list[TrainingVolumes], float]:
    """Return the validation volumes followed by the training volumes, and the seconds that one voxel took."""
    splits = [split_validation_strip(specimen, source.config.pairs.held_out) for specimen in specimens]
    training_parts, validation_part = [training for training, _ in splits], splits[0][1]
    rotated = [validation_part.rotate_axis_to_z(2), *rotate_specimens(training_parts, 1e6 * megavoxels)]

    def compute_stage(index: int) -> dict[str, np.ndarray | float]:
        start_time = time.monotonic()
        volumes = make_training_volumes(
            rotated[index], z_ratio, source, prior, index, work_directory / f"field_{index}"
        )
        stage = {**volumes._asdict(), "pace": (time.monotonic() - start_time) / volumes.prior.size}
        if volumes.valid_mask.all():
            del stage["valid_mask"]
        return stage

    stages = [
        load_or_compute(work_directory / f"pair_{index}", functools.partial(compute_stage, index))
        for index in range(len(rotated))
    ]
    volumes = [
        TrainingVolumes(
            s["prior"], s["observed"], s["target"], s.get("valid_mask", np.broadcast_to(True, s["prior"].shape))
        )
        for s in stages
    ]
    return volumes, min(float(stage["pace"]) for stage in stages)


def _train_network(
    method: SectionMethod, volumes: list[TrainingVolumes], minutes: float, run_directory: Path
) -> PyTree:
    training = dataclasses.replace(method.config.training, minutes=minutes)
    log.info("Training for %s", f"{training.steps} steps" if training.steps else f"{minutes:.1f} minutes")
    sampler = PatchSampler.from_volumes(volumes, method.config, method.size_multiple)
    sections, targets, weights = map(np.concatenate, zip(*map(sampler.get_batch, range(8)), strict=True))
    squared_errors = weights * (targets - sections[:, method.config.prior.slices // 2]) ** 2
    error_scale = max(math.sqrt(squared_errors.mean() / max(weights.mean(), 1e-3)), 1e-3)
    compute_loss = functools.partial(method.compute_loss, error_scale=error_scale)
    return fit(
        Task(create_params(method.init, training.seed), compute_loss, sampler.get_batch), training, run_directory
    )


def _score_validation_strip(
    validation: TrainingVolumes, restored: np.ndarray, lpips: Lpips | None
) -> dict[str, dict[str, float]]:
    """Return the lateral track's scores by method. Invalid voxels are 0 in the target and in every prediction."""
    target, *predictions = (
        (volume * validation.valid_mask).swapaxes(0, 1)
        for volume in (validation.target, validation.observed, validation.prior, restored)
    )
    names = ("interpolated", "prior", "restored")
    return {name: score_lateral_track(target, volume, lpips) for name, volume in zip(names, predictions, strict=True)}
