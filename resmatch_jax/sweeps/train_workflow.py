"""Sweeps over `train`."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from resmatch_jax.artifacts.job_directory import RUN_LAYOUT
from resmatch_jax.artifacts.model_directory import is_shipped
from resmatch_jax.config import PRESETS_DIRECTORY
from resmatch_jax.data.files import as_list
from resmatch_jax.errors import UserError
from resmatch_jax.published.two_plane import TFDS_PREFIX
from resmatch_jax.storage.paths import as_path
from resmatch_jax.superres.config import Config
from resmatch_jax.superres.evaluate import evaluate
from resmatch_jax.superres.model import load
from resmatch_jax.superres.train import resolve_config, train
from resmatch_jax.sweeps.workflow import Settings, Text, Workflow
from resmatch_jax.training.config import PositiveFloat
from resmatch_jax.training.logs import read_log

_Paths = Text | Annotated[list[Text], Meta(min_length=1)]
_IMAGE_ARGUMENTS = {"input": _Paths, "target": _Paths, "axes": Text, "pixel_size": PositiveFloat}
_DATA_SUBDIRECTORIES = ("input", "target", "train_crop", "val_crop")


class TrainWorkflow(Workflow):
    """Trains a super-resolution model, and scores it on its validation crops and on held-out pairs."""

    name: str = "train"
    defaults = Config()
    presets = PRESETS_DIRECTORY
    layout = RUN_LAYOUT
    argument_types = _IMAGE_ARGUMENTS | {"data": Text, "config": Text, "init": Text}
    evaluation_types = _IMAGE_ARGUMENTS | {"samples": Annotated[int, Meta(ge=0)]}
    required_evaluation_keys = ("input", "target")
    validation_score = ("validation_error_db", -1)
    validation_settings = ("network.name", "data.patch", "data.validation_share", "simulation.")

    def resolve_config(self, arguments: Settings, settings: Settings) -> Config:
        if not arguments.get("target") and not arguments.get("data"):
            raise UserError("there is nothing to train on. Put 'target:' or 'data:' under 'train:'.")
        init = arguments.get("init")
        return resolve_config(arguments.get("config"), dict(settings), None if init is None else load(init))

    def list_data_paths(self, arguments: Settings) -> list[Path]:
        paths = [as_path(str(path)) for name in ("input", "target") for path in as_list(arguments.get(name) or [])]
        if (data := arguments.get("data")) and not data.startswith(TFDS_PREFIX):
            subdirectories = [as_path(data) / name for name in _DATA_SUBDIRECTORIES]
            paths += [path for path in subdirectories if path.exists()] or [as_path(data) / "target"]
        # A release may replace a shipped model, which must not invalidate the trials that started from it.
        if (init := arguments.get("init")) and not is_shipped(init):
            paths += [as_path(init) / name for name in RUN_LAYOUT.output_names]
        return paths

    def run_job(self, directory: Path, arguments: Settings, settings: Settings) -> None:
        train(directory, **arguments, **settings)

    def compute_scores(self, directory: Path, arguments: Settings, evaluation: Settings) -> dict[str, Any]:
        validations = [record for record in read_log(directory) if "validation/loss" in record]
        scores = {name.replace("/", "_"): value for record in validations[-1:] for name, value in record.items()}
        if not evaluation:
            return scores
        metrics = evaluate(directory, **evaluation)
        return {name: value for name, value in metrics.items() if isinstance(value, float)} | scores
