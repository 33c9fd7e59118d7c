"""The `train` command: config, data, method, fit, calibrate, save."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from resmatch_jax.artifacts import job_directory
from resmatch_jax.config import apply_overrides, load_config
from resmatch_jax.datasets.pairs import Sources, find_data_directories, list_named_images
from resmatch_jax.errors import UserError
from resmatch_jax.runtime.compilation import enable_compilation_cache
from resmatch_jax.runtime.distributed import is_main_process, synchronize_errors
from resmatch_jax.storage.paths import PathLike, as_path
from resmatch_jax.superres.calibrate import fit_model_calibration
from resmatch_jax.superres.config import Config, PredictOptions
from resmatch_jax.superres.fitting.initialization import initialize_params, read_starting_point, resolve_metadata
from resmatch_jax.superres.fitting.paired_data import load_paired_data
from resmatch_jax.superres.fitting.published_data import is_published_dataset, load_published_data
from resmatch_jax.superres.fitting.simulated_data import SimulatedData
from resmatch_jax.superres.fitting.task import make_task
from resmatch_jax.superres.fitting.training_data import TrainingData
from resmatch_jax.superres.methods.registry import build_method, fill_default_sizes, get_method_entry
from resmatch_jax.superres.model import Model
from resmatch_jax.training.loop import fit


def train(
    out: PathLike,
    input: Sources | None = None,
    target: Sources | None = None,
    *,
    data: PathLike | None = None,
    config: Config | PathLike | None = None,
    init: PathLike | Model | None = None,
    sampler_only: bool = False,
    axes: str | None = None,
    pixel_size: float | None = None,
    **overrides: Any,
) -> Model:
    """Train a super-resolution model, or resume the run in `out`.

    Args:
        out: The run directory, which becomes the model's directory.
        input: The degraded images, as directories, files or arrays. Without them, inputs are simulated.
        target: The reference images, paired with the inputs by name, and 1 to 4 times their size.
        data: Instead of `input` and `target`: a directory with `input/` and `target/`, one of the paper's subsets, or
            "tfds:resmatching_biosr/SUBSET".
        config: A preset's name, a YAML file or a `Config`.
        init: A model to fine-tune, its directory or its name.
        sampler_only: Whether to train only the sampler of `init`, and keep its mean and σ.
        axes: Letters of TCZYX in stored order. They override the files'.
        pixel_size: The pixel size in µm of the inputs or, without inputs, of the targets. It overrides the files'.
        **overrides: Any field of the config, as in `minutes=5` or `**{"network.blocks": 2}`.

    Returns:
        The calibrated model.

    Raises:
        UserError: If the images or settings are invalid, or differ from those of the run in `out`.
    """
    enable_compilation_cache()
    start = read_starting_point(out, init, sampler_only)
    with synchronize_errors():  # a file may be missing on one host only
        settings = resolve_config(config, overrides, start.initial_model, start.revision)
        training_data = load_training_data(input, target, data, settings, axes, pixel_size, across_hosts=True)
    metadata = resolve_metadata(training_data.metadata, start.initial_model, sampler_only)
    method = build_method(dataclasses.replace(metadata, scale=training_data.crop_scale), settings.precision)
    params = initialize_params(method, start, settings.training.seed)

    def make_model(params: PyTree) -> Model:
        """Return the stored model if it has these parameters, so that a finished run keeps its calibration."""
        stored = start.stored_model
        is_unchanged = stored and all(jax.tree.leaves(jax.tree.map(np.array_equal, stored.params, params)))
        return stored if stored and is_unchanged else Model(metadata, params, as_path(out).name)

    def export_model(params: PyTree) -> None:
        if (model := make_model(params)) is not start.stored_model:
            model.save(out)

    task = make_task(method, training_data, settings, params, export_model, sampler_only)
    record: dict[str, Any] = dataclasses.asdict(settings) | {
        "fields": training_data.data_record,
        "init": start.initial_fingerprint,
        "sampler_only": sampler_only,
    }
    del record["data"]["cache_gigabytes"]  # it does not affect the result, so it may change when the run resumes
    # The values of the settings that a run of an earlier release did not record.
    defaults: dict[str, Any] = dataclasses.asdict(Config(settings.network)) | {"sampler_only": False}
    with job_directory.acquire_run_directory(out, record, **defaults):
        model = make_model(fit(task, settings.training, out))
        with synchronize_errors():
            if is_main_process() and not model.description.calibration:
                model = _calibrate_on_validation_data(model, training_data, settings)
                model.save(out)
    return model


def _calibrate_on_validation_data(model: Model, training_data: TrainingData, config: Config) -> Model:
    crop_count = config.data.calibration_crops
    if crop_count is None:
        crop_count, _ = model.get_method(config.precision).get_calibration_crop_limits()
    if not crop_count:
        return model
    planes = training_data.get_calibration_pairs(crop_count)
    return fit_model_calibration(model, planes, crop_count, PredictOptions(precision=config.precision))


def resolve_config(
    config: Config | PathLike | None,
    overrides: dict[str, Any],
    initial_model: Model | None,
    revision: int | None = None,
) -> Config:
    """Return the settings of a run.

    Args:
        config: A preset's name, a YAML file, a `Config`, or None for the defaults.
        overrides: Settings that take precedence over `config`.
        initial_model: The model to fine-tune. Its network, its preset and a lower learning rate become the defaults.
        revision: The revision of `fast` that the run must use.
    """
    defaults = Config()
    if initial_model:
        initial = initial_model.description
        defaults = load_config(defaults, get_method_entry(initial.network.name).preset)
        defaults = apply_overrides(
            dataclasses.replace(defaults, network=initial.network),
            {"simulation.scale": initial.scale, "learning_rate": defaults.training.learning_rate / 3},
        )
    if not isinstance(config, Config):
        config = defaults if config is None else load_config(defaults, config)
    if {"minutes", "steps"} <= {name.rsplit(".", 1)[-1] for name, value in overrides.items() if value is not None}:
        raise UserError("--minutes and --steps are both specified. Specify one budget.")
    config = apply_overrides(config, overrides, "train")
    config = apply_overrides(config, {"network.revision": revision or config.network.revision})
    network = fill_default_sizes(config.network)
    expected = dataclasses.replace(defaults.network, sampling_steps=network.sampling_steps, revision=network.revision)
    if initial_model and fill_default_sizes(expected) != network:
        raise UserError(
            f"--init {initial_model.name} has the network {defaults.network}, but the config specifies {network}. "
            "Omit --init or --config."
        )
    return dataclasses.replace(config, network=network)


def load_training_data(
    input: Sources | None,
    target: Sources | None,
    data: PathLike | None,
    config: Config,
    axes: str | None,
    pixel_size: float | None,
    across_hosts: bool = False,
) -> TrainingData:
    """Open, validate and split the images that the arguments of `train` name. See `load_paired_data`."""
    if data is not None:
        if input is not None or target is not None:
            raise UserError("--data cannot be combined with --input or --target. Specify only one form.")
        if is_published_dataset(data):
            return load_published_data(data, config, pixel_size)
        input, target = find_data_directories(data)
    if target is None:
        raise UserError("No training images were specified. Pass --target, with --input if you have real pairs.")
    if input is None:
        return SimulatedData(list_named_images(target, axes, pixel_size), config)
    return load_paired_data(input, target, config, axes, pixel_size, across_hosts)
