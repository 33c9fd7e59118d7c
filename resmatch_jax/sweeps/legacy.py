"""Recognition of trials from releases up to 0.6, which did not record which settings the user had specified.

Such a trial's directory is named by a digest of its complete config and its arguments, and its `run.json` contains
that config. Later settings do not affect the match, because only the stored keys are compared.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from resmatch_jax.artifacts.job_directory import RUN_LAYOUT
from resmatch_jax.artifacts.model_directory import is_shipped
from resmatch_jax.config import apply_overrides, flatten_settings
from resmatch_jax.errors import UserError
from resmatch_jax.superres.config import Config
from resmatch_jax.superres.model import load
from resmatch_jax.superres.train import load_training_data
from resmatch_jax.sweeps.digests import hash_json
from resmatch_jax.sweeps.plan import Trial
from resmatch_jax.sweeps.train_workflow import TrainWorkflow

LEGACY_VERSION = "0.6.0 or earlier"
# The default config of those releases. It is a record of the past: do not update it.
LEGACY_DEFAULTS: dict[str, Any] = {
    "network": {"name": "fast", "sampling_steps": 4, "widths": [64, 80, 96], "blocks": 1, "flow_width": 48},
    "data": {"patch": None, "augment": True, "validation_share": 0.1, "calibration_crops": None},
    "simulation": {
        "scale": 2,
        "psf_fwhm": 0.194,
        "haze": 0.42,
        "haze_width": 0.9,
        "photons": 10.0,
        "read_noise": 1.5,
        "stripes": 0.0,
        "crosstalk": 0.0,
        "background": 0.0,
        "diffuse": 0.0,
        "input_pixel_size": None,
    },
    "training": {
        "steps": None,
        "minutes": 10.0,
        "batch_size": 8,
        "optimizer": "muon",
        "learning_rate": 0.003,
        "warmup_steps": 20,
        "cooldown": 0.7,
        "weight_decay": 0.0,
        "clip_norm": 1.0,
        "ema": 0.99,
        "seed": 0,
        "checkpoint_seconds": 60.0,
        "validations": 8,
    },
    "precision": "auto",
}


class LegacyTrials:
    """The directories of a sweep that have no identity file.

    Args:
        directories: The candidates. Each is matched to at most one trial.
    """

    def __init__(self, directories: Iterable[Path]) -> None:
        records = {directory: RUN_LAYOUT.read_record(directory) for directory in directories}
        self._records = {path: record for path, record in records.items() if record.keys() > LEGACY_DEFAULTS.keys()}
        self._data_matches: dict[str, bool] = {}

    def take_match(self, trial: Trial, verify_data: bool) -> Path | None:
        """Return the directory of `trial`, if there is one, and remove it from the candidates.

        Args:
            trial: A trial of `train`.
            verify_data: Whether to read the trial's images and require that they are unchanged.
        """
        if not self._records:
            return None
        accepted = _list_accepted_values(trial)
        arguments = {name: value for name, value in trial.arguments.items() if name != "config"}
        for directory, record in self._records.items():
            config = {section: record[section] for section in LEGACY_DEFAULTS}
            stored = dict(flatten_settings(config))
            if (
                all(value in accepted.get(name, [value]) for name, value in stored.items())
                and stored.keys() >= trial.settings.keys()
                and hash_json([config, arguments]) == directory.name
            ):
                key = hash_json([arguments, config["network"]["name"], record["fields"], record["init"]])
                if verify_data and key not in self._data_matches:
                    self._data_matches[key] = _is_data_unchanged(record, config, arguments)
                if not verify_data or self._data_matches[key]:
                    del self._records[directory]
                    return directory
        return None


def _flatten_as_json(config: Config) -> dict[str, Any]:
    return dict(flatten_settings(msgspec.json.decode(msgspec.json.encode(config))))


def _list_accepted_values(trial: Trial) -> dict[str, list[Any]]:
    """Accept each setting's current value and, where that is only the default, also the legacy default."""
    current = _flatten_as_json(trial.config)
    defaults = _flatten_as_json(TrainWorkflow().resolve_config(trial.arguments | {"config": None}, {}))
    accepted = {name: [value] for name, value in current.items()}
    is_fine_tuning = trial.arguments.get("init") is not None
    legacy_defaults = dict(flatten_settings(LEGACY_DEFAULTS)) | (
        {"training.learning_rate": 0.001} if is_fine_tuning else {}
    )
    for name in legacy_defaults.keys() & current.keys() - trial.settings.keys():
        if is_fine_tuning and name.startswith("network."):
            del accepted[name]  # determined by `init`, which may be a shipped model that has been replaced
        elif current[name] == defaults[name]:
            accepted[name].append(legacy_defaults[name])
    return accepted


def _is_data_unchanged(record: dict[str, Any], config: dict[str, Any], arguments: dict[str, Any]) -> bool:
    if (init := arguments.get("init")) and not is_shipped(init) and load(init).fingerprint != record["init"]:
        return False
    get = arguments.get
    try:
        data = load_training_data(
            get("input"), get("target"), get("data"), apply_overrides(Config(), config), get("axes"), get("pixel_size")
        )
    except UserError:
        return False  # the new trial reports the error
    return data.data_record["pixels"] == record["fields"]["pixels"]
