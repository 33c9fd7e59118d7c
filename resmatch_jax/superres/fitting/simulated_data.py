"""Training data from target images, with inputs simulated for each crop."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from resmatch_jax.datasets.crops import BatchFunction, Example, TargetCropSampler, stack_examples
from resmatch_jax.datasets.device_crops import DeviceCropExtractor, fits_in_device_memory
from resmatch_jax.datasets.pairs import NamedImage
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.runtime.compilation import get_compiler_options
from resmatch_jax.superres.config import Config, SimulationConfig, get_quantiles
from resmatch_jax.superres.fitting.specimens import Specimen, generate_procedural_specimens, load_specimens
from resmatch_jax.superres.fitting.training_data import (
    MIN_INPUT_SIZE,
    build_data_record,
    get_min_max,
    split_train_validation,
    validate_image_size,
)
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.registry import build_method
from resmatch_jax.superres.scoring.plane_prediction import PlanePair
from resmatch_jax.superres.simulation.acquisition import (
    BLUR_MARGIN,
    resolve_pixel_size,
    sample_acquisition_parameters,
    sample_parameter,
)
from resmatch_jax.superres.simulation.training_pairs import simulate_training_pair

_MAX_CALIBRATION_CROP_SIZE = 256  # input pixels


class SimulatedData:
    """Implements `TrainingData` for targets alone. The model's results have their input's units."""

    def __init__(self, targets: Sequence[NamedImage], config: Config) -> None:
        self._config, simulation = config, config.simulation
        self.crop_scale = scale = simulation.scale
        training, validation = split_train_validation(targets, config.data.validation_share)
        named_images = {named.name: named for named, _ in training + validation}
        for named in named_images.values():
            validate_image_size(named.image, scale)
        self.metadata = _build_metadata(config, [named.image.pixel_size for named in named_images.values()])
        self._is_equivariant = build_method(self.metadata).is_equivariant
        if simulation.psf_known_probability and not self._is_equivariant:
            raise UserError(
                f"simulation.psf_known_probability is {simulation.psf_known_probability}, but this network has no "
                "input for the PSF's width. Set it to 0."
            )
        statistics = {name: measure_channels(named.image) for name, named in named_images.items()}
        self._training_specimens, self._validation_specimens = (
            [
                specimen
                for named, row_range in split
                for specimen in load_specimens(named.image, statistics[named.name], row_range, scale)
            ]
            for split in (training, validation)
        )
        self.data_record = build_data_record(
            [named.name for named, _ in training],
            [named.name for named, _ in validation],
            [channel for named, _ in training + validation for channel in statistics[named.name]],
        )

    def make_batch_function(self, patch_size: int, validation: bool) -> BatchFunction:
        simulation = self._config.simulation
        if validation:
            return self._make_batch_function(self._validation_specimens, simulation, patch_size)
        specimens, plane_weights = self._training_specimens, []
        if fraction := simulation.procedural_fraction:
            count = simulation.procedural_count
            weights = np.repeat([(1 - fraction) / len(specimens), fraction / count], [len(specimens), count])
            plane_weights = (1e9 * weights).astype(int).tolist()
            specimens = specimens + generate_procedural_specimens(count, self._config.training.seed, self.crop_scale)
        return self._make_batch_function(specimens, simulation, patch_size, plane_weights, allow_device_crops=True)

    def _make_batch_function(
        self,
        specimens: list[Specimen],
        simulation: SimulationConfig,
        patch_size: int,
        plane_weights: Sequence[int] = (),
        allow_device_crops: bool = False,
    ) -> BatchFunction:
        sampler = TargetCropSampler(
            [specimen.pixels for specimen in specimens],
            simulation.scale,
            patch_size,
            BLUR_MARGIN,
            lambda rng, index: _sample_zoom(simulation, specimens[index], rng),
            self._config.data.augment,
            plane_weights,
            [specimen.valid_mask for specimen in specimens],
        )
        is_unmasked = all(specimen.valid_mask is None for specimen in specimens)
        on_device = allow_device_crops and is_unmasked and fits_in_device_memory(sampler.targets)

        def sample_example(rng: np.random.Generator) -> Example:
            spec = sampler.sample_crop_spec(rng)
            specimen, parameters = specimens[spec.plane_index], sample_acquisition_parameters(simulation, rng)
            return ({"crop_spec": spec} if on_device else sampler.extract_crop(spec)) | {
                "mean": specimen.mean,
                "dark_level": specimen.dark_level,
                "band_powers": specimen.band_powers,
                "pixel_size": resolve_pixel_size(abs(spec.row_step) * specimen.pixel_size, parameters),
                "parameters": parameters,
            }

        if not on_device:
            return functools.partial(stack_examples, sample_example)
        extract_crops = DeviceCropExtractor(sampler, _get_max_zoom(simulation, specimens))

        def get_batch(seed: int, step: int, rows: range) -> Example:
            batch = stack_examples(sample_example, seed, step, rows)
            return batch | extract_crops(batch["crop_spec"])

        return get_batch

    def prepare_pair(self, key: PRNGKeyArray, example: dict[str, Array]) -> dict[str, Array]:
        return simulate_training_pair(key, example, self._config.simulation, exact_dark_level=self._is_equivariant)

    def get_calibration_pairs(self, count: int) -> list[PlanePair]:
        # A result keeps its input's intensity, so the target is its truth only without background.
        simulation = dataclasses.replace(self._config.simulation, background=0.0, defect_probability=0.0)
        specimens = self._validation_specimens
        max_size = max(min(specimen.pixels.shape) for specimen in specimens) // simulation.scale
        crop_size = min(max_size // 32 * 32 or MIN_INPUT_SIZE, _MAX_CALIBRATION_CROP_SIZE)
        get_batch = self._make_batch_function(specimens, simulation, crop_size)
        simulate_pair = jax.jit(
            functools.partial(simulate_training_pair, config=simulation, exact_dark_level=True),
            compiler_options=get_compiler_options(fast_compile=True),
        )
        pairs = []
        for index in range(count):
            example = {name: rows[0] for name, rows in get_batch(0, index, range(1)).items()}
            pair = jax.device_get(simulate_pair(jax.random.key(index), example))
            pairs.append(PlanePair.from_simulation(pair["observed"], pair["target"]))
        return pairs


def _build_metadata(config: Config, target_pixel_sizes: list[float | None]) -> ModelMetadata:
    simulation = config.simulation
    psf_widths = get_quantiles(simulation.psf_fwhm_pixels)
    if simulation.input_pixel_size:
        pixel_sizes = list(get_quantiles(simulation.input_pixel_size))
    else:
        zooms = get_quantiles(simulation.target_zoom)
        pixel_sizes = [simulation.scale * size * zoom for size in target_pixel_sizes if size for zoom in zooms]
    return ModelMetadata(
        config.network,
        simulation.scale,
        pixel_sizes=get_min_max(pixel_sizes) if pixel_sizes and not any(psf_widths) else None,
        psf_fwhm_range=get_min_max(psf_widths) if simulation.psf_known_probability and all(psf_widths) else None,
    )


def _sample_zoom(simulation: SimulationConfig, specimen: Specimen, rng: np.random.Generator) -> float:
    if simulation.input_pixel_size:
        zoom = sample_parameter(simulation.input_pixel_size, rng) / specimen.pixel_size
    else:
        zoom = sample_parameter(simulation.target_zoom, rng)
    return 1.0 if abs(zoom - 1) < 0.01 else zoom


def _get_max_zoom(simulation: SimulationConfig, specimens: list[Specimen]) -> float:
    if simulation.input_pixel_size:
        min_pixel_size = min(specimen.pixel_size for specimen in specimens)
        return max(1, max(get_quantiles(simulation.input_pixel_size)) / min_pixel_size)
    return max(1, *get_quantiles(simulation.target_zoom))
