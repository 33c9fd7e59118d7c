"""The `predict` command: open, validate, plan outputs, predict tiles, post-process and write."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from resmatch_jax.artifacts.inputs import InputEntry, compute_metadata_digest, get_canonical_input_paths, list_inputs
from resmatch_jax.artifacts.outputs import OutputGroup, is_output_current, write_output
from resmatch_jax.artifacts.provenance import sign_provenance
from resmatch_jax.artifacts.stems import make_series_stems
from resmatch_jax.data.channels import ChannelSelection, resolve_channel_indices, select_channels
from resmatch_jax.data.files import Source
from resmatch_jax.data.image import Image
from resmatch_jax.data.writers import create_image, validate_output_dtype, validate_rounding_error
from resmatch_jax.errors import UserError
from resmatch_jax.published.two_plane import open_two_plane_input
from resmatch_jax.runtime.distributed import get_process_index_and_count, synchronize_errors
from resmatch_jax.runtime.precision import resolve_compute_dtype
from resmatch_jax.storage.paths import PathLike, as_path, casefold_name
from resmatch_jax.superres.config import PredictOptions
from resmatch_jax.superres.model import Model, load, resolve_predict_options
from resmatch_jax.superres.prediction.input_validation import choose_binning, resolve_psf_fwhm
from resmatch_jax.superres.prediction.postprocessing import OutputBlock, OutputKind
from resmatch_jax.superres.prediction.predictor import PredictionInput
from resmatch_jax.superres.prediction.preview import PreviewCollector
from resmatch_jax.superres.prediction.progress import ProgressReporter
from resmatch_jax.superres.prediction.summary import (
    BatchPredictionError,
    Failure,
    PredictionSummary,
    summarize_failures,
)

logger = logging.getLogger(__name__)

_FORMATS = ("tif", "zarr")


def predict(
    inputs: Source | Sequence[Source],
    out: PathLike,
    *,
    model: PathLike | Model | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    channel: ChannelSelection = None,
    dtype: str = "float32",
    format: Literal["tif", "zarr"] = "tif",
    overwrite: bool = False,
    previews: int = 0,
    shard: Sequence[int] | None = None,
    two_plane: bool = False,
    **options: Any,
) -> PredictionSummary:
    """Restore images, and stream STEM_mean, STEM_std and, with `samples`, STEM_samples to files.

    Args:
        inputs: files, directories of files, or arrays.
        out: the output directory.
        model: a model, its directory or its name. The default is `general-2x`.
        axes: letters of TCZYX in stored order. They override the files'.
        pixel_size: the inputs' pixel size in µm. It overrides the files'.
        channel: the channels to restore, as indices from 0 or names. The default is all channels.
        dtype: the pixel type of the mean and the samples.
        format: "tif", or "zarr" for OME-Zarr.
        overwrite: whether to replace earlier results that have another model, input or options.
        previews: write STEM_preview.png for up to this many images.
        shard: (k, n) selects every n-th input from index k. By default, each host selects its own shard.
        two_plane: whether the files are the paper's (target, input) pairs, outside their original directories.
        **options: fields of `PredictOptions`, such as `samples` and `seed`.

    Returns:
        The paths that were written and skipped.

    Raises:
        BatchPredictionError: if any input was rejected, after the others have been restored.
        UserError: if an option is invalid, or the output cannot be written.
    """
    if format not in _FORMATS:
        raise UserError(f"--format must be tif or zarr, got '{format}'.")
    if previews < 0:
        raise UserError(f"--previews must be 0 or more, got {previews}.")
    shard_index, shard_count = shard or get_process_index_and_count()
    if not 0 <= shard_index < shard_count:
        raise UserError(f"--shard K N requires K from 0 to N - 1, got {shard_index} {shard_count}.")
    with nullcontext() if shard else synchronize_errors():
        settings, entries = resolve_predict_options(**options), list_inputs(inputs)
        dtype = validate_output_dtype(dtype).name
        batch = _Batch(load(model), settings, channel, as_path(out), format, dtype, overwrite, previews, entries)
        shard_entries = sorted(entries, key=lambda entry: entry.stem)[shard_index::shard_count]
        return batch.restore_images(batch.open_images(shard_entries, axes, pixel_size, two_plane))


class _Job(NamedTuple):
    """One validated image with its planned outputs."""

    input: PredictionInput
    output_paths: dict[OutputKind, Path]
    preview_path: Path
    group: OutputGroup


@dataclass
class _Batch:
    model: Model
    options: PredictOptions
    channel: ChannelSelection
    output_directory: Path
    format: str
    dtype: str
    overwrite: bool
    max_preview_count: int
    entries: list[InputEntry]  # of all shards
    summary: PredictionSummary = field(default_factory=PredictionSummary)
    failures: list[Failure] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._input_paths = get_canonical_input_paths(self.entries)
        self._file_stems = {casefold_name(entry.stem) for entry in self.entries}

    def open_images(
        self, entries: list[InputEntry], axes: str | None, pixel_size: float | None, two_plane: bool
    ) -> dict[str, Image]:
        """Return the images by output stem, without those whose headers or existing outputs show a problem."""
        images = {}
        for entry in entries:
            series = []
            with self._record_failure(str(entry.source) if isinstance(entry.source, os.PathLike) else entry.stem):
                plane = open_two_plane_input(entry.source, axes, pixel_size, two_plane)
                series = [(entry.stem, plane)] if plane else self._open_series(entry, axes, pixel_size)
            for stem, image in series:
                with self._record_failure(image.source):
                    self.model.validate_header(image, self.options)
                    resolve_channel_indices(image, self.channel)
                    for path in self._get_output_paths(stem, image).values():
                        is_output_current(path, {"model": self.model.fingerprint}, self._input_paths, self.overwrite)
                    images[stem] = image
        return images

    def restore_images(self, images: dict[str, Image]) -> PredictionSummary:
        """Write the outputs of `images`. All are known in advance, so that one compiled program serves them all."""
        logged_count = len(self.failures) if images else 0
        if logged_count:
            logger.warning("\n  ".join([f"Skipping {logged_count} input(s):", *summarize_failures(self.failures)]))
        if images:
            selections = {
                stem: select_channels(image, resolve_channel_indices(image, self.channel))
                for stem, image in images.items()
            }
            pixel_counts = {stem: math.prod(image.shape) for stem, image in selections.items()}
            groups: dict[int, dict[str, Image]] = {}
            for stem, image in images.items():
                binning = choose_binning(resolve_psf_fwhm(self.model.description, image, self.options.psf_fwhm))
                groups.setdefault(binning, {})[stem] = image
            with ProgressReporter(sum(pixel_counts.values())) as progress:
                for binning, group in groups.items():
                    predictor = self.model.create_predictor([selections[stem] for stem in group], self.options, binning)
                    for job, blocks in predictor.predict_blocks(self._iterate_jobs(group, pixel_counts, progress)):
                        self._complete_job(job, blocks, progress)
        if self.failures:
            raise BatchPredictionError(self.summary, self.failures, logged_count)
        return self.summary

    @contextmanager
    def _record_failure(self, source: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.failures.append(Failure(source, str(error)))
            self.summary.failures.append(str(error))

    def _open_series(self, entry: InputEntry, axes: str | None, pixel_size: float | None) -> list[tuple[str, Image]]:
        series = list(entry.open_series(axes, pixel_size))
        if len(series) == 1:
            return series
        stems = make_series_stems(entry.stem, [image.metadata.name for _, image in series], self._file_stems)
        # Version 0.6 numbered every series. Results that exist under a numbered stem keep it.
        return [
            (numbered_stem if self._get_path(numbered_stem, "mean", self.format).exists() else stem, image)
            for stem, (numbered_stem, image) in zip(stems, series, strict=True)
        ]

    def _get_path(self, stem: str, kind: str, extension: str) -> Path:
        return self.output_directory / f"{stem}_{kind}.{extension}"

    def _get_output_paths(self, stem: str, image: Image) -> dict[OutputKind, Path]:
        return {
            kind: self._get_path(stem, kind, self.format) for kind in self.model.get_output_specs(image, self.options)
        }

    def _iterate_jobs(
        self, images: dict[str, Image], pixel_counts: dict[str, int], progress: ProgressReporter
    ) -> Iterator[tuple[_Job, PredictionInput]]:
        """Yield the jobs that have pending outputs. Each image is read and validated just before it is predicted."""
        for stem, image in images.items():
            pending_job = None
            with self._record_failure(image.source):
                job = self._create_job(stem, image)
                plan = job.group.create_plan()
                if plan.pending or plan.stale:
                    pending_job = job
                else:
                    self.summary.skipped += plan.current
            if pending_job:
                yield pending_job, pending_job.input
            else:
                progress.remove_skipped(pixel_counts[stem])

    def _create_job(self, stem: str, image: Image) -> _Job:
        prediction_input = self.model.prepare_input(image, self.options, self.channel)
        image, units = prediction_input.image, self.model.description.units
        for statistics in prediction_input.channel_statistics:
            std = units.target.scale if units else statistics.std
            validate_rounding_error(self.dtype, std, image.data.dtype, image.source)
        # Every file of the group has these values, and a related file with other values is stale.
        identity: dict[str, Any] = {
            "model": self.model.fingerprint,
            "input": "".join(statistics.digest[:16] for statistics in prediction_input.channel_statistics)[:4096],
            "layout": f"{image.axes} {image.shape} {dict(image.voxel_size)}",
            "metadata": compute_metadata_digest(image),
            "psf_fwhm": self.options.psf_fwhm,
        }
        if self.options.precision != "auto":  # with "auto", a batch may be resumed on another kind of device
            identity["precision"] = self.options.precision
        if self.model.get_method(self.options.precision).mean_needs_sampler:
            identity |= self._get_sampler_options()
        output_paths, preview_path = self._get_output_paths(stem, image), self._get_path(stem, "preview", "png")
        related_paths = [
            self._get_path(stem, kind, extension) for kind in get_args(OutputKind) for extension in _FORMATS
        ]
        group = OutputGroup(
            prefix=self.output_directory / stem,
            outputs={path: identity | self._get_output_options(kind) for kind, path in output_paths.items()},
            related=dict.fromkeys([*related_paths, preview_path], identity),
            disposable=[preview_path],
            input_paths=self._input_paths,
            overwrite=self.overwrite,
        )
        return _Job(prediction_input, output_paths, preview_path, group)

    def _get_output_options(self, kind: OutputKind) -> dict[str, Any]:
        """Return the options that affect only some kinds of output."""
        options = self.options
        # An integer `std` would round small values to 0, which reads as certainty.
        values: dict[str, Any] = {"dtype": "float32" if kind == "std" else self.dtype}
        if kind == "std":
            values["calibrated"] = options.calibrated
        if kind == "samples":
            return values | self._get_sampler_options() | {"samples": options.samples}
        if self.model.get_method(options.precision).mean_needs_sampler:
            return values | {"moment_samples": options.moment_samples}
        return values

    def _get_sampler_options(self) -> dict[str, Any]:
        return {"seed": self.options.seed, "steps": self.options.steps or self.model.description.network.sampling_steps}

    def _complete_job(self, job: _Job, blocks: Iterator[OutputBlock], progress: ProgressReporter) -> None:
        """Write the outputs that are still pending once the group is locked. Another job may have written them."""
        with ExitStack() as stack:
            plan = None
            with self._record_failure(job.input.image.source):
                plan = stack.enter_context(job.group.acquire_plan())
            if plan and plan.pending:
                self._write_outputs(job, plan.pending, blocks, progress)
            else:
                progress.remove_skipped(math.prod(job.input.image.shape))
        if plan:
            self.summary.written += plan.pending
            self.summary.skipped += plan.current
            self.summary.removed += [path for path in plan.stale if path not in self.summary.previews]

    def _write_outputs(
        self, job: _Job, paths: list[Path], blocks: Iterator[OutputBlock], progress: ProgressReporter
    ) -> None:
        image, scale = job.input.image, self.model.description.scale
        specs = self.model.get_output_specs(image, self.options)
        preview = PreviewCollector(image, scale) if len(self.summary.previews) < self.max_preview_count else None
        details: dict[str, Any] = {
            **sign_provenance(self._get_sampler_options()),
            "model_name": self.model.name,
            "precision": np.dtype(resolve_compute_dtype(self.options.precision)).name,
            "allow_mismatch": self.options.allow_mismatch,
            "saturated_fractions": [channel.saturated_fraction for channel in job.input.channel_statistics],
        }
        with ExitStack() as stack:
            writers = {}
            for kind, path in job.output_paths.items():
                if path in paths:
                    (shape, axes, metadata), provenance = specs[kind], details | dict(job.group.outputs[path])
                    writers[kind] = stack.enter_context(
                        create_image(
                            path, shape, axes, dtype=provenance["dtype"], provenance=provenance, metadata=metadata
                        )
                    )
            for block in blocks:
                if block.kind in writers:
                    writers[block.kind].write(block.pixels, **block.image_index)
                if block.kind == "mean":
                    progress.add_completed(block.pixels.size / scale**2)
                if preview:
                    preview.add_block(block)
        for kind, writer in writers.items():
            if fraction := writer.clipped_fraction:
                path = job.output_paths[kind]
                logger.warning(f"{path}: {fraction:.3%} of the pixels were clipped to the range of {self.dtype}.")
        if preview:
            try:
                write_output(job.preview_path, preview.encode_png(), job.group.related[job.preview_path])
                self.summary.previews.append(job.preview_path)
            except UserError as error:
                logger.warning(f"The preview was not written: {error}")
