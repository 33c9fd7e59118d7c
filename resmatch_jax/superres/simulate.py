"""The `simulate` command: the inputs that a simulated microscope would acquire of some targets."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np

from resmatch_jax.artifacts.inputs import compute_metadata_digest, get_canonical_input_paths, list_inputs
from resmatch_jax.artifacts.outputs import OutputGroup
from resmatch_jax.artifacts.provenance import sign_provenance
from resmatch_jax.config import apply_overrides, load_config
from resmatch_jax.data.files import Source, open_image
from resmatch_jax.data.image import Image
from resmatch_jax.data.writers import ArrayWriter, Writer, create_image
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.intensity import ChannelStatistics, measure_channels
from resmatch_jax.runtime.compilation import enable_compilation_cache
from resmatch_jax.storage.paths import PathLike, as_path
from resmatch_jax.superres.config import Config, SimulationConfig
from resmatch_jax.superres.simulation.acquisition import (
    get_input_pixel_size,
    sample_acquisition_parameters,
    simulate_plane,
)

# The provenance always has these fields, in this order. It has any other field only if that is not at its default,
# so that adding a field to `SimulationConfig` leaves existing outputs current.
_RECORDED_FIELDS = (
    *("scale", "psf_fwhm", "haze", "haze_width", "photons", "read_noise"),
    *("stripes", "crosstalk", "background", "diffuse", "input_pixel_size"),
)


def simulate(
    targets: Source | Sequence[Source],
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    seed: int = 0,
    axes: str | None = None,
    pixel_size: float | None = None,
    overwrite: bool = False,
    **overrides: Any,
) -> list[Path] | np.ndarray:
    """Simulate a blurred, downsampled and noisy input for each target, in the target's units.

    Args:
        targets: files, directories of files, or arrays, with planes of shape (H, W). Without `out`, one image.
        out: the output directory. Each input is written as STEM.tif, so that it pairs with its target.
        config: a preset or a YAML file, whose `simulation` section is used.
        seed: the seed. The microscope and the noise of an image depend on it and on the image's pixels.
        axes: letters of TCZYX in stored order. They override the files'.
        pixel_size: the targets' pixel size in µm. It overrides the files'.
        overwrite: whether to replace earlier outputs that have another target or settings.
        **overrides: fields of `SimulationConfig`, such as `photons=100`.

    Returns:
        The output paths or, without `out`, a float32 array with planes of shape (H / scale, W / scale).
    """
    enable_compilation_cache()
    base = apply_overrides(Config() if config is None else load_config(Config(), config), {"seed": seed}, "simulate")
    settings = {name.removeprefix("simulation."): value for name, value in overrides.items()}
    simulation = apply_overrides(base.simulation, settings, "simulate")
    if out is None:
        image = open_image(targets, axes=axes, pixel_size=pixel_size)  # type: ignore[arg-type]
        writer = ArrayWriter(_get_input_shape(image, simulation.scale), image.axes)
        _write_planes(writer, image, measure_channels(image), simulation, seed)
        return writer.array

    entries, jobs = list_inputs(targets, result_keys=("model", "microscope")), []
    input_paths = get_canonical_input_paths(entries)
    for stem, image in (series for entry in entries for series in entry.open_series(axes, pixel_size)):
        shape, statistics = _get_input_shape(image, simulation.scale), measure_channels(image)
        provenance = {
            "input": [channel.digest[:16] for channel in statistics],
            "layout": f"{image.axes} {image.shape} {image.pixel_size}",
            "metadata": compute_metadata_digest(image),
            "microscope": encode_simulation_config(simulation),
            "seed": seed,
        }
        outputs = {as_path(out) / f"{stem}.tif": provenance}
        group = OutputGroup(as_path(out) / stem, outputs, input_paths=input_paths, overwrite=overwrite)
        group.create_plan()  # reports a conflict before any output is written
        jobs.append((group, image, shape, statistics))
    for group, image, shape, statistics in jobs:
        metadata = image.metadata.resample_grid(dict.fromkeys("YX", 1 / simulation.scale))
        with group.acquire_plan() as plan:
            for path in plan.pending:
                provenance = sign_provenance(group.outputs[path])
                with create_image(path, shape, image.axes, provenance=provenance, metadata=metadata) as file_writer:
                    _write_planes(file_writer, image, statistics, simulation, seed)
    return [path for group, *_ in jobs for path in group.outputs]


def encode_simulation_config(config: SimulationConfig) -> str:
    """Return `config` as JSON for a provenance. Fields outside `_RECORDED_FIELDS` are omitted at their defaults."""
    values, defaults = dataclasses.asdict(config), dataclasses.asdict(type(config)())
    changed_values = {name: value for name, value in values.items() if value != defaults[name]}
    return msgspec.json.encode({name: values[name] for name in _RECORDED_FIELDS} | changed_values).decode()


def _get_input_shape(target: Image, scale: int) -> tuple[int, ...]:
    height, width = target.plane_shape
    if height % scale or width % scale:
        raise UserError(
            f"{target.source} is {height}×{width}, which is not divisible by the scale {scale}. "
            f"Crop it to {height // scale * scale}×{width // scale * scale}, or pass another --scale."
        )
    return tuple(target.get_size(axis) // (scale if axis in "YX" else 1) for axis in target.axes)


def _write_planes(
    writer: Writer, target: Image, statistics: list[ChannelStatistics], config: SimulationConfig, seed: int
) -> None:
    rng = np.random.default_rng([seed, int(statistics[0].digest[:16], 16)])
    parameters = sample_acquisition_parameters(dataclasses.replace(config, diffuse=0.0), rng)
    pixel_size = get_input_pixel_size(target, config.scale)
    for plane in target.planes():
        channel = statistics[plane.get("C", 0)]
        baseline = min(channel.dark_level, 0)  # a processed target may be negative, but a photon count cannot
        mean, key = channel.mean - baseline, jax.random.key(rng.integers(2**31))
        specimen = target.read(**plane) - baseline
        observed = simulate_plane(specimen, mean if mean > 0 else 1, pixel_size, parameters, config.scale, key)
        writer.write(baseline + observed, **plane)
