"""A trained super-resolution model."""

import functools
import hashlib
import logging
import math
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, ArrayLike

from resmatch_jax.artifacts import model_directory
from resmatch_jax.config import apply_overrides
from resmatch_jax.data.channels import ChannelSelection, resolve_channel_indices, select_channels
from resmatch_jax.data.files import Source, open_image
from resmatch_jax.data.image import Image
from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.data.writers import ArrayWriter
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.published.two_plane import open_two_plane_input
from resmatch_jax.runtime.compilation import enable_compilation_cache
from resmatch_jax.runtime.device_map import DeviceMap
from resmatch_jax.runtime.precision import use_matmul_precision
from resmatch_jax.storage.paths import PathLike
from resmatch_jax.superres.config import PredictOptions
from resmatch_jax.superres.metadata import MODEL_KIND, ModelMetadata
from resmatch_jax.superres.methods.base import Method
from resmatch_jax.superres.methods.registry import build_method
from resmatch_jax.superres.prediction.input_validation import (
    choose_binning,
    resolve_psf_fwhm,
    validate_intensity,
    validate_not_upsampled,
    validate_pixel_size,
    validate_sampling,
)
from resmatch_jax.superres.prediction.postprocessing import OutputKind
from resmatch_jax.superres.prediction.predictor import PredictionInput, Predictor, build_posterior_program
from resmatch_jax.superres.result import Result

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "general-2x"
MAX_RESULT_BYTES = 2**36


class OutputSpec(NamedTuple):
    """The shape, axes and metadata of one output image."""

    shape: tuple[int, ...]
    axes: str
    metadata: ImageMetadata


@jax.tree_util.register_pytree_node_class
class Model:
    """A super-resolution model, as `load` and `train` return it. It is a pytree whose leaves are the weights.

    Attributes:
        description: the network, scale, offset, units, pixel sizes and calibration.
        params: the weights, as a nested dictionary of arrays.
        name: the name that is recorded in results.
    """

    def __init__(self, description: ModelMetadata, params: model_directory.Params, name: str = "model") -> None:
        enable_compilation_cache()
        self.description, self.params, self.name = description, params, name
        self._methods: dict[tuple[str, int], Method] = {}
        self._programs: dict[tuple[Any, ...], DeviceMap] = {}

    def tree_flatten(self) -> tuple[tuple[model_directory.Params], tuple[ModelMetadata, str]]:
        """Return the weights, which are this pytree's leaves, and the static metadata."""
        return (self.params,), (self.description, self.name)

    @classmethod
    def tree_unflatten(cls, static: tuple[ModelMetadata, str], children: Sequence[model_directory.Params]) -> "Model":
        """Invert `tree_flatten`."""
        return cls(static[0], children[0], static[1])

    def get_method(self, precision: str = "auto", binning: int = 1) -> Method:
        """Return the model's `Method` for a precision, which averages blocks of `binning`² input pixels first."""
        if (precision, binning) not in self._methods:
            method: Any = build_method(self.description, precision)
            self._methods[precision, binning] = replace(method, binning=binning) if binning > 1 else method
        return self._methods[precision, binning]

    def __repr__(self) -> str:
        return f"<{self.description.network.name} model '{self.name}', {self.description.scale}×>"

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the description and the weights, as 16 hexadecimal digits."""
        digest = hashlib.sha256(self.description.encode_for_fingerprint())
        for leaf in jax.tree.leaves(self.params):
            digest.update(np.ascontiguousarray(leaf).data)
        return digest.hexdigest()[:16]

    def save(self, folder: PathLike) -> None:
        """Write `model.json` and `weights.npz` to the directory `folder`."""
        model_directory.save_model(folder, MODEL_KIND, self.description, self.params)

    def predict(
        self,
        image: Source,
        axes: str | None = None,
        samples: int = 0,
        steps: int | None = None,
        seed: int = 0,
        *,
        pixel_size: float | None = None,
        channel: ChannelSelection = None,
        **options: Any,
    ) -> Result:
        """Restore every plane of an image, in memory.

        Args:
            image: a path, an array or an `Image`, with planes of shape (h, w).
            axes: letters of TCZYX in stored order. They override the file's.
            samples: the number of posterior samples to return.
            steps: the number of solver steps per sample. The default is the model's.
            seed: the seed of the sampling noise.
            pixel_size: the input's pixel size in µm. It overrides the file's.
            channel: the channels to restore, as indices from 0 or names. The default is all channels.
            **options: other fields of `PredictOptions`, such as `psf_fwhm` (in µm), `tile` and `allow_mismatch`.

        Returns:
            The mean, standard deviation and samples, with planes of shape (scale * h, scale * w).

        Raises:
            UserError: if the image is unreadable or does not match the model's training data.
        """
        settings = resolve_predict_options(samples=samples, steps=steps, seed=seed, **options)
        opened = open_two_plane_input(image, axes, pixel_size) or open_image(image, axes=axes, pixel_size=pixel_size)
        self.validate_header(opened, settings)
        return self.predict_validated(self.prepare_input(opened, settings, channel), settings)

    def validate_header(self, image: Image, options: PredictOptions) -> None:
        """Raise `UserError` if the axes or the pixel size of `image` do not suit the model. No pixels are read."""
        if "S" in image.axes:
            raise UserError(f"{image.source} contains posterior samples, which are a result. Pass the original image.")
        if not options.allow_mismatch:
            validate_pixel_size(self.description, image)
        resolve_psf_fwhm(self.description, image, options.psf_fwhm)

    def prepare_input(self, image: Image, options: PredictOptions, channel: ChannelSelection = None) -> PredictionInput:
        """Select channels, read their pixels once to measure them, and validate them.

        Args:
            image: an image that has passed `validate_header`.
            options: the prediction options.
            channel: the channels to restore. The default is all channels.

        Returns:
            The input of `predict_validated` or `Predictor.predict_blocks`.

        Raises:
            UserError: if the pixels are corrupt or do not match the model's training data.
        """
        channel_indices = resolve_channel_indices(image, channel)
        image = select_channels(image, channel_indices)
        statistics = measure_channels(image)
        statistics_by_index = dict(zip(channel_indices or range(len(statistics)), statistics, strict=True))
        if not options.allow_mismatch:
            validate_not_upsampled(self.get_method(options.precision), image)
            validate_intensity(self.description, image, statistics_by_index)
            if options.psf_fwhm is None:
                validate_sampling(self.description, image, statistics)
        for index, channel_statistics in statistics_by_index.items():
            if fraction := channel_statistics.saturated_fraction:
                logger.warning(
                    f"{image.source}: {100 * fraction:.3g}% of the pixels of channel {index} are saturated. "
                    "The mean there is only a lower bound, and σ is large."
                )
        psf_fwhm = resolve_psf_fwhm(self.description, image, options.psf_fwhm)
        return PredictionInput(image, statistics, channel_indices, psf_fwhm)

    def predict_validated(self, prediction_input: PredictionInput, options: PredictOptions) -> Result:
        """Return the result for `prediction_input` in memory, as `predict` does after validation."""
        progress = self.predict_tiles(prediction_input, options)
        while True:
            try:
                next(progress)
            except StopIteration as stop:
                return stop.value

    def predict_tiles(
        self, prediction_input: PredictionInput, options: PredictOptions
    ) -> Generator[float, None, Result]:
        """Yield the completed fraction after each block of each output, and return the result in memory."""
        image = prediction_input.image
        specs = self.get_output_specs(image, options)
        completed_count, pixel_count = 0, sum(math.prod(spec.shape) for spec in specs.values())
        if (byte_count := 4 * pixel_count) > MAX_RESULT_BYTES:
            raise UserError(
                f"The results for {image.source} would need {byte_count / 2**30:.0f} GB of memory. "
                "Use resmatch_jax.predict, which streams them to files."
            )
        writers = {kind: ArrayWriter(spec.shape, spec.axes) for kind, spec in specs.items()}
        predictor = self.create_predictor([image], options, choose_binning(prediction_input.psf_fwhm))
        for _, blocks in predictor.predict_blocks([(None, prediction_input)]):
            for block in blocks:
                writers[block.kind].write(block.pixels, **block.image_index)
                completed_count += block.pixels.size
                yield completed_count / pixel_count
        samples, metadata = writers["samples"].array if options.samples else None, specs["mean"].metadata
        mean, std = writers["mean"].array, writers["std"].array
        return Result(mean, std, samples, image.axes, metadata.voxel_size, image, metadata)

    def create_predictor(self, images: Sequence[Image], options: PredictOptions, binning: int = 1) -> Predictor:
        """Return a `Predictor` whose window shape and batch size suit all of `images`, which share `binning`."""
        method = self.get_method(options.precision, binning)
        calibration = self.description.calibration if options.calibrated else None

        def get_program(*arguments: Any) -> DeviceMap:
            if (key := (binning, calibration, options.precision, *arguments)) not in self._programs:
                self._programs[key] = build_posterior_program(
                    method, self.params, calibration, options.precision, *arguments
                )
            return self._programs[key]

        return Predictor(self.description, method, get_program, options, images)

    def get_output_specs(self, image: Image, options: PredictOptions) -> dict[OutputKind, OutputSpec]:
        """Return the shape, axes and metadata of each output for `image`. The outputs overlay `image`."""
        description = self.description
        zoom = dict.fromkeys("YX", description.scale)
        shape = tuple(image.get_size(axis) * zoom.get(axis, 1) for axis in image.axes)
        metadata = image.metadata.resample_grid(zoom, dict(zip("YX", description.offset, strict=True)))
        if description.units:  # the result is in the units of the training targets
            metadata = replace(metadata, intensity_unit=None)
        spec = OutputSpec(shape, image.axes, metadata)
        specs: dict[OutputKind, OutputSpec] = {"mean": spec, "std": spec}
        if options.samples:
            specs["samples"] = OutputSpec((options.samples, *shape), "S" + image.axes, metadata)
        return specs

    def velocity(self, t: ArrayLike, x_t: ArrayLike, observed: ArrayLike) -> Array:
        """Evaluate the flow's velocity v(t, x_t, y) in float32.

        Args:
            t: times in [0, 1], shape (N,).
            x_t: normalized states, shape (N, H, W).
            observed: normalized inputs after nearest-neighbor upsampling, shape (N, H, W).

        Returns:
            The velocity, shape (N, H, W).
        """
        with use_matmul_precision("float32"):
            inputs = (jnp.asarray(array, jnp.float32) for array in (t, x_t, observed))
            return self._jitted_velocity(self.params, *inputs)

    @functools.cached_property
    def _jitted_velocity(self) -> Any:
        return jax.jit(self.get_method("float32").velocity)


jax.export.register_pytree_node_serialization(
    Model,
    serialized_name="resmatch_jax.Model",
    serialize_auxdata=msgspec.json.encode,
    deserialize_auxdata=lambda data: msgspec.json.decode(data, type=tuple[ModelMetadata, str]),
)


def resolve_predict_options(**settings: Any) -> PredictOptions:
    """Return the default `PredictOptions` with `settings` applied. Raises `UserError` for an invalid setting."""
    return apply_overrides(PredictOptions(), settings, "predict")


def load(name_or_folder: "PathLike | Model | None" = None) -> Model:
    """Load a super-resolution model.

    Args:
        name_or_folder: a model directory, the name of a shipped model, or a `Model`, which is returned unchanged.
            The default is `DEFAULT_MODEL`.

    Returns:
        The model.
    """
    if isinstance(name_or_folder, Model):
        return name_or_folder
    name = DEFAULT_MODEL if name_or_folder is None else name_or_folder
    description, params = model_directory.load_model(name, MODEL_KIND, ModelMetadata)
    return Model(description, params, model_directory.resolve_model_path(name).resolve().name)
