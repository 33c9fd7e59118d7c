"""`resmatch psf`: a stack's PSF, the estimates that cross-check it, and its change with depth."""

import dataclasses
from typing import Any

import numpy as np

from resmatch_jax.data.files import Source, VoxelSize
from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.data.writers import write_image
from resmatch_jax.isotropic import job
from resmatch_jax.isotropic.config import ConfigSource, resolve_config
from resmatch_jax.isotropic.psf.analysis import analyze_channel_psf
from resmatch_jax.isotropic.psf.beads import read_psfs
from resmatch_jax.isotropic.reports.output_files import OutputFiles
from resmatch_jax.isotropic.result import PsfResult
from resmatch_jax.isotropic.stack.statistics import sample_channels
from resmatch_jax.isotropic.stack.validation import Stack, open_validated_stack
from resmatch_jax.runtime.compilation import enable_compilation_cache
from resmatch_jax.storage.atomic import encode_json
from resmatch_jax.storage.paths import PathLike

_OUTPUT_NAMES = ("psf.tif", "psf_sections.tif", "psf.png", "psf.json")


def estimate_psf(
    stack: Source,
    out: PathLike | None = None,
    *,
    voxel: VoxelSize | None = None,
    axes: str | None = None,
    psf: Source | None = None,
    psf_voxel: VoxelSize | None = None,
    config: ConfigSource = None,
    **overrides: Any,
) -> PsfResult:
    """Estimate the PSF of each channel of a z stack.

    Args:
        stack: a file, a directory of slices or an array, with the axes ZYX and optionally T and C.
        out: the directory for psf.tif, psf_sections.tif, psf.png and psf.json. Without it, nothing is written.
        voxel: the stack's (z, y, x) voxel size in µm, in place of the file's.
        axes: the stack's stored axis order, in place of the file's.
        psf: a z stack of beads, or a PSF. It is reported as the PSF, and the blind estimates are compared with it.
        psf_voxel: the (z, y, x) voxel size of `psf` in µm, in place of the file's.
        config: an `IsotropicConfig`, the name of a preset, or a YAML file.
        **overrides: values for fields of the config, as in `sfe_steps=200`.

    Returns:
        Each channel's PSF on cubic voxels of the stack's pixel size, and its FWHMs in µm.
    """
    input_stack, output_directory = open_validated_stack(stack, axes, voxel), job.resolve_output_directory(out)
    settings = resolve_config(config, overrides)
    measured_psfs = None if psf is None else read_psfs(psf, psf_voxel, input_stack)
    enable_compilation_cache()
    samples = sample_channels(input_stack)
    record = {
        "psf": dataclasses.asdict(settings.psf),
        "seed": settings.training.seed,
        "stack": [sample.digest for sample in samples],
        "voxel": [input_stack.z_ratio, input_stack.pixel_size],
        "measured_psf": job.hash_arrays(measured_psfs),
    }
    with job.acquire_job_directory(output_directory, "psf", record, _OUTPUT_NAMES) as work_directory:
        outputs = OutputFiles(output_directory, _OUTPUT_NAMES, record) if output_directory else None
        if outputs:
            outputs.validate_replaceable()
        channels = [
            analyze_channel_psf(
                sample, measured_psfs[index] if measured_psfs else None, settings, work_directory / f"channel_{index}"
            )
            for index, sample in enumerate(samples)
        ]
        result = PsfResult(channels, input_stack.pixel_size)
        if outputs:
            _write_outputs(outputs, result, input_stack)
        return result


def _write_outputs(outputs: OutputFiles, result: PsfResult, stack: Stack) -> None:
    directory, provenance = outputs.directory, outputs.provenance
    metadata = ImageMetadata(stack.isotropic_voxel_size, channels=stack.image.metadata.channels)
    write_image(directory / "psf.tif", result.psf, "CZYX"[-result.psf.ndim :], provenance=provenance, metadata=metadata)
    kernels = np.concatenate([channel.section_kernels.all_kernels for channel in result.channels])
    write_image(directory / "psf_sections.tif", kernels, "TYX", provenance=provenance)
    outputs.write_file("psf.png", result._repr_png_())
    outputs.write_file("psf.json", encode_json(result.summary))
