"""`resmatch isotropic`: from one stack to an isotropic volume, its uncertainty, a model and a report."""

import dataclasses
import json
import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import numpy as np

from resmatch_jax.data.files import Source, VoxelSize, open_image
from resmatch_jax.data.image import Image
from resmatch_jax.data.writers import ArrayWriter, Writer, create_image, validate_output_dtype, validate_rounding_error
from resmatch_jax.errors import UserError
from resmatch_jax.evaluation.backbones import load_backbone
from resmatch_jax.evaluation.lpips import LPIPS_NETWORKS, Lpips
from resmatch_jax.evaluation.quality import NiqeModel
from resmatch_jax.isotropic import job
from resmatch_jax.isotropic.config import ConfigSource, IsotropicConfig, resolve_config
from resmatch_jax.isotropic.fitting.pair_sources import create_pair_source
from resmatch_jax.isotropic.model import IsotropicModel
from resmatch_jax.isotropic.prediction.tiled import restore_channel
from resmatch_jax.isotropic.psf.beads import read_psfs
from resmatch_jax.isotropic.reports.output_files import OutputFiles
from resmatch_jax.isotropic.reports.preview import build_volume_preview
from resmatch_jax.isotropic.reports.summary import summarize_restoration
from resmatch_jax.isotropic.result import IsotropicResult
from resmatch_jax.isotropic.stack.statistics import ChannelSample, sample_channels
from resmatch_jax.isotropic.stack.validation import Stack, open_validated_stack
from resmatch_jax.runtime.compilation import enable_compilation_cache
from resmatch_jax.storage.atomic import encode_json
from resmatch_jax.storage.paths import PathLike

log = logging.getLogger(__name__)

_SUMMARY_NAME = "isotropic.json"  # It is written last, so it also marks the job as finished.
_REPORT_NAME = "report.html"
_MODEL_NAME = "model"


def restore_isotropic(
    stack: Source,
    out: PathLike | None = None,
    *,
    voxel: VoxelSize | None = None,
    axes: str | None = None,
    psf: Source | None = None,
    psf_voxel: VoxelSize | None = None,
    model: PathLike | IsotropicModel | None = None,
    config: ConfigSource = None,
    dtype: str = "float32",
    niqe_model: PathLike | None = None,
    lpips_backbone: str | None = None,
    backbones: PathLike | None = None,
    **overrides: Any,
) -> IsotropicResult:
    """Restore a z stack to cubic voxels, with the lateral resolution along z.

    Args:
        stack: a file, a directory of slices or an array, with the axes ZYX and optionally T and C.
        out: the output directory. The same call resumes an interrupted job there. Without it, the result is in memory.
        voxel: the stack's (z, y, x) voxel size in µm, in place of the file's.
        axes: the stack's stored axis order, in place of the file's.
        psf: a z stack of beads, or a PSF, in place of the blind estimate.
        psf_voxel: the (z, y, x) voxel size of `psf` in µm, in place of the file's.
        model: a model, or its directory, from another stack of the same microscope. Nothing is then trained.
        config: an `IsotropicConfig`, the name of a preset, or a YAML file.
        dtype: the pixel type of the volume. The standard deviation is always float32.
        niqe_model: a file of NIQE's parameters, which adds NIQE to the report.
        lpips_backbone: "alexnet" or "vgg16", which adds LPIPS to the lateral track.
        backbones: a directory with the weights of `lpips_backbone`. Without it, they are downloaded.
        **overrides: values for fields of the config, as in `minutes=2` or `steps=500`.

    Returns:
        The volume and its standard deviation in the stack's units and axis order, the model, and a summary.
    """
    start_time = time.monotonic()
    input_stack, output_directory = open_validated_stack(stack, axes, voxel), job.resolve_output_directory(out)
    validate_output_dtype(dtype)
    niqe = None if niqe_model is None else NiqeModel.read(niqe_model)
    enable_compilation_cache()
    trained_model = model if model is None or isinstance(model, IsotropicModel) else IsotropicModel.load(model)
    if trained_model is None:
        settings = resolve_config(config, overrides)
    else:
        trained_model.validate_stack(input_stack)
        settings = _resolve_model_config(trained_model, psf, config, overrides)
    lpips = None if lpips_backbone is None else _load_lpips(lpips_backbone, backbones, trained_model)
    measured_psfs = None if psf is None else read_psfs(psf, psf_voxel, input_stack)
    samples, image = sample_channels(input_stack), input_stack.image
    for sample in samples:
        validate_rounding_error(dtype, sample.channel.statistics.std, image.data.dtype, image.source)

    image_names = [f"{image.name}_isotropic{suffix}.tif" for suffix in ("", "_std")]
    record = _build_job_record(input_stack, samples, settings, measured_psfs, trained_model, dtype)
    filenames = [*image_names, _REPORT_NAME, _SUMMARY_NAME]
    with job.acquire_job_directory(output_directory, "isotropic", record, [*filenames, _MODEL_NAME]) as work_directory:
        outputs = OutputFiles(output_directory, filenames, record) if output_directory else None
        if outputs:
            if outputs.is_complete() and (outputs.directory / _MODEL_NAME / "weights.npz").exists():
                return _load_finished_result(outputs.directory, image_names, samples)
            outputs.validate_replaceable()
        trained_model = trained_model or _train_model(samples, measured_psfs, settings, work_directory, lpips)
        if outputs:
            trained_model.save(outputs.directory / _MODEL_NAME)
        paths = [outputs.directory / name for name in image_names] if outputs else None
        volume, std, clipped_fraction = _restore_stack(
            samples, trained_model, settings, paths, dtype, outputs.provenance if outputs else {}, work_directory
        )
        previews = [build_volume_preview(sample, volume, std) for sample in samples]
        summary = summarize_restoration(samples, trained_model, previews, niqe, clipped_fraction)
        if outputs:
            from resmatch_jax.isotropic.reports.report import render_restoration_report  # slow to import

            outputs.write_file(_REPORT_NAME, render_restoration_report(summary, trained_model, previews))
            outputs.write_file(_SUMMARY_NAME, encode_json(summary))
        log.info("Done in %.0f s", time.monotonic() - start_time)
        return IsotropicResult(volume, std, trained_model, summary, previews)


def _resolve_model_config(
    model: IsotropicModel, psf: Source | None, config: ConfigSource, overrides: Mapping[str, Any]
) -> IsotropicConfig:
    """Return the model's settings, because its network requires the prior that it was trained with."""
    if psf is not None or config is not None:
        raise UserError("--model supplies the PSF and the settings. Omit --psf and --config, or omit --model.")
    requested = resolve_config(model.config, overrides)
    settings = dataclasses.replace(model.config, block_megavoxels=requested.block_megavoxels)
    if dataclasses.replace(requested, training=settings.training) != settings:
        raise UserError("With --model, only --block-megavoxels can be set. Omit the other settings, or omit --model.")
    return settings


def _load_lpips(backbone: str, weights_directory: PathLike | None, model: IsotropicModel | None) -> Lpips:
    """Load LPIPS before training, because the lateral track cannot be scored afterwards."""
    if backbone not in LPIPS_NETWORKS:
        raise UserError(f"--lpips-backbone must be {' or '.join(LPIPS_NETWORKS)}, got '{backbone}'.")
    if model:
        raise UserError("The lateral track is scored only when a model is trained. Omit --lpips-backbone or --model.")
    return Lpips(load_backbone(backbone, weights_directory))


def _build_job_record(
    stack: Stack,
    samples: list[ChannelSample],
    config: IsotropicConfig,
    measured_psfs: list[np.ndarray] | None,
    model: IsotropicModel | None,
    dtype: str,
) -> dict[str, Any]:
    """Return everything that determines the result. It identifies the job, and is the outputs' provenance."""
    record = dataclasses.asdict(config) | {
        "stack": [stack.image.name, *(sample.digest for sample in samples)],
        "voxel": [stack.z_ratio, stack.pixel_size],
        "measured_psf": job.hash_arrays(measured_psfs),
        "model": job.hash_arrays(model and [(channel.psf, channel.params) for channel in model.channels]),
        "dtype": dtype,
        "metadata": dataclasses.asdict(stack.image.metadata),
    }
    del record["block_megavoxels"]  # A job that ran out of memory may resume with smaller blocks.
    return record


def _load_finished_result(directory: Path, image_names: list[str], samples: list[ChannelSample]) -> IsotropicResult:
    log.info("%s already contains this result. Its report is unchanged", directory)
    volume, std = (open_image(directory / name) for name in image_names)
    summary = json.loads((directory / _SUMMARY_NAME).read_bytes())
    previews = [build_volume_preview(sample, volume, std) for sample in samples]
    return IsotropicResult(volume, std, IsotropicModel.load(directory / _MODEL_NAME), summary, previews)


def _train_model(
    samples: list[ChannelSample],
    measured_psfs: list[np.ndarray] | None,
    config: IsotropicConfig,
    work_directory: Path,
    lpips: Lpips | None,
) -> IsotropicModel:
    # This is slow to import, and --model does not need it.
    from resmatch_jax.isotropic.fitting.channel import train_channel_model

    channels = tuple(
        train_channel_model(
            sample, measured_psfs[index] if measured_psfs else None, config, work_directory / f"channel_{index}", lpips
        )
        for index, sample in enumerate(samples)
    )
    stack = samples[0].channel.stack
    return IsotropicModel(config, stack.pixel_size, stack.z_ratio, channels)


def _restore_stack(
    samples: list[ChannelSample],
    model: IsotropicModel,
    config: IsotropicConfig,
    paths: list[Path] | None,
    dtype: str,
    provenance: Mapping[str, Any],
    work_directory: Path,
) -> tuple[Image, Image, float]:
    """Return the volume, its standard deviation, and the fraction of the volume that `dtype` clipped."""
    stack = samples[0].channel.stack
    axes, metadata = stack.image.axes, stack.isotropic_metadata
    shape = [stack.isotropic_shape[0] if axis == "Z" else stack.image.get_size(axis) for axis in axes]
    log.info("Restoring %s voxels", " × ".join(map(str, shape)))
    with ExitStack() as files:

        def create_writer(index: int, dtype: str) -> Writer:
            if paths is None:
                return ArrayWriter(shape, axes, dtype=dtype)
            file = create_image(paths[index], shape, axes, dtype=dtype, provenance=provenance, metadata=metadata)
            return files.enter_context(file)

        writers = create_writer(0, dtype), create_writer(1, "float32")
        for index, (sample, channel) in enumerate(zip(samples, model.channels, strict=True)):
            prior = create_pair_source(config, channel.psf, sample.camera).create_prior(channel.metadata.iterations)
            channel_directory = work_directory / f"channel_{index}"
            restore_channel(sample, channel, prior, writers, channel_directory, is_resumable=paths is not None)
    volume, std = (
        map(open_image, paths)
        if paths
        else (Image(cast(ArrayWriter, w).array, axes, name=stack.image.name, metadata=metadata) for w in writers)
    )
    return volume, std, writers[0].clipped_fraction
