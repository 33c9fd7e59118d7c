import dataclasses
import json

import jax
import pytest
from matplotlib.figure import Figure

from resmatch_jax.artifacts.job_directory import acquire_run_directory
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import write_bytes
from resmatch_jax.storage.paths import as_path
from resmatch_jax.sweeps import outputs, train_workflow


@pytest.fixture(autouse=True)
def _isolate_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # later tests reuse compiled programs


class FakeTraining:
    """Replaces `train` and `evaluate`, and records their calls. The validation error is the learning rate."""

    def __init__(self):
        self.configs, self.evaluation_count, self.on_train = [], 0, lambda: None

    def train(self, out, target, config=None, **settings):
        if not as_path(target).exists():
            raise UserError(f"{target} does not exist.")
        config = train_workflow.resolve_config(config, settings, None)
        with acquire_run_directory(out, dataclasses.asdict(config)):
            self.configs.append(config)
            write_bytes(out / "checkpoints/1/state", b"")
            self.on_train()
            record = {"step": 1, "validation/loss": 1.0, "validation/error_db": config.training.learning_rate}
            write_bytes(out / "log.jsonl", json.dumps(record).encode())

    def evaluate(self, model, input, target):
        self.evaluation_count += 1
        return {"psnr": float(as_path(target).read_bytes())}


@pytest.fixture
def fake_training(monkeypatch):
    fake = FakeTraining()
    monkeypatch.setattr(train_workflow, "train", fake.train)
    monkeypatch.setattr(train_workflow, "evaluate", fake.evaluate)
    monkeypatch.setattr(outputs, "plot_results", lambda *arguments: Figure((0.1, 0.1)))
    write_bytes("cells/a.tif", b"first")
    return fake


@pytest.fixture
def change_defaults(monkeypatch):
    """Return a function that simulates a release with other defaults."""
    resolve_config = train_workflow.resolve_config

    def change_defaults(defaults):
        monkeypatch.setattr(
            train_workflow,
            "resolve_config",
            lambda config, values, start: resolve_config(config, defaults | values, start),
        )

    return change_defaults
