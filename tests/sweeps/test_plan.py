from pathlib import Path

import pytest

from resmatch_jax.config import PRESETS_DIRECTORY
from resmatch_jax.errors import UserError
from resmatch_jax.sweeps.plan import read_plan

TRAIN = "train: {target: cells}\n"
GRID = "grid: {blocks: [1, 2]}\n"


def parse_plan(text, encoding="utf-8", **overrides):
    Path("sweep.yaml").write_bytes(text.encode(encoding))
    return read_plan("sweep.yaml", overrides)


@pytest.mark.parametrize(
    ("name", "overrides", "trial_count"),
    [("learning-rate", {"target": ["cells"]}, 8), ("paper", {}, 40), ("isotropic", {"stack": "cells.tif"}, 6)],
)
def test_example_is_valid_and_minutes_override_its_steps(name, overrides, trial_count):
    trials = read_plan(PRESETS_DIRECTORY / f"sweeps/{name}.yaml", overrides | {"minutes": "2"}).trials
    budgets = [(trial.config.training.steps, trial.config.training.minutes) for trial in trials]
    assert budgets == [(None, 2)] * trial_count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_nested_sections(encoding):
    text = (
        "train:\n  target: célls/\n  network:\ngrid:\n  learning-rate: [1e-3, 0.01]\n  network:\n    blocks: [1, 010]\n"
    )
    trials = parse_plan(f"{text}slurm:\n".replace("\n", "\r\n"), encoding).trials
    assert [tuple(trial.swept_settings.values()) for trial in trials] == [(1e-3, 1), (1e-3, 10), (0.01, 1), (0.01, 10)]
    assert trials[0].arguments == {"target": "célls"}


def test_names_that_resemble_numbers_stay_text():
    text = "train: {pixel_size: 65e-3}\ngrid: {target: [2024_01, 010, no, 2024-01-05, 1.10]}\nslurm: {account: 0123}"
    plan = parse_plan(text)
    assert [trial.arguments["target"] for trial in plan.trials] == ["2024_01", "010", "no", "2024-01-05", "1.10"]
    assert (plan.trials[0].arguments["pixel_size"], plan.slurm.account) == (0.065, "0123")


def test_equivalent_points_make_one_trial():
    assert len(parse_plan(TRAIN + "grid: {ema: [0.5, 5e-1, 0], config: [fast, null]}").trials) == 2


def test_config_file_is_merged_into_specified_settings():
    Path("my.yaml").write_text("preset: unet\nsteps: 5\nminutes: 1\nema: 0\nseed: 4")
    trial = parse_plan("train: {target: cells, minutes: 3}\ngrid: {config: [my.yaml], seed: [2]}").trials[0]
    assert trial.arguments == {"target": "cells", "config": "unet"}
    assert trial.settings == {"training.minutes": 3, "training.ema": 0, "training.seed": 2}
    assert trial.swept_settings == {"config": "my.yaml", "training.seed": 2}


def test_quoted_draws_give_values_of_earlier_releases():
    plan = parse_plan(TRAIN + "random: {learning_rate: {log_uniform: [1e-5, '0.1']}, blocks: [1, 3]}\ndraws: '2'")
    assert [tuple(trial.swept_settings.values()) for trial in plan.trials] == [(0.002621, 3), (6.551e-05, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to sweep"),
        (GRID, "nothing to train on"),
        ("isotropic:\ngrid: {slices: [2]}", "no stack to restore"),
        (TRAIN + GRID + "isotropic: {stack: a.tif}", "both 'train:' and 'isotropic:'"),
        (TRAIN + "gird: {blocks: [1]}", "Did you mean 'grid'"),
        (TRAIN + GRID + "steps: 5", "go under 'train:'"),
        ("train: {traget: cells}\n" + GRID, "Did you mean 'target'"),
        ("train: {target: cells, minutes: 1:30}\n" + GRID, "'1:30' for 'training.minutes'"),
        ("train: {target: cells, pixel_size: 65nm}\n" + GRID, "'65nm' for 'pixel_size'"),
        (TRAIN + "grid: {lerning_rate: [1]}", "Did you mean 'training.learning_rate'"),
        (TRAIN + "grid:\n  blocks: 1, 2", "Write a list of values"),
        (TRAIN + "grid: {weight_decay: [0,01, 0,1]}", "comma in 'weight_decay' is ambiguous"),
        (TRAIN + "grid: [blocks]", "'grid' is a section"),
        (TRAIN + "grid:\n\tblocks: [1]", "Replace the tabs"),
        (TRAIN + "grid: {blocks: [1], network.blocks: [2]}", "given twice"),
        (TRAIN + "grid: {blocks: [1, 0]}", "'0' for 'network.blocks'.* >= 1"),
        ("train: {target: cells, blocks: 1}\n" + GRID, "also set elsewhere"),
        (TRAIN + "random: {blocks: [1, 2]}", "number of draws"),
        (TRAIN + "random: {blocks: [1, 2]}\ndraws: 2.5", "'2.5' for 'draws'"),
        (TRAIN + GRID + "seed: 3", "require 'random:'"),
        (TRAIN + "random: {ema: {loguniform: [1, 2]}}\ndraws: 2", "log_uniform: .LOW, HIGH"),
        (TRAIN + "random: {ema: {log_uniform: [0, 1]}}\ndraws: 2", "above 0"),
        (TRAIN + GRID + "random: {ema: [0]}\ndraws: 1000000000", "at most 1000"),
        (TRAIN + GRID + "evaluate: {target: held-out}", "'input' is missing"),
        (TRAIN + GRID + "slurm: {partion: gpu}", "Did you mean 'partition'"),
        (TRAIN + GRID + "slurm: {minutes: 1:30:00}", "'1:30:00' for 'minutes'"),
        (TRAIN + GRID + "slurm: {minutes: 2}", "must exceed `warning_seconds`"),
        (TRAIN + GRID + 'slurm: {partition: "gpu\\necho"}', "partition"),
        (TRAIN + GRID + 'slurm: {options: ["--qos=low\\n"]}', "options"),
    ],
)
def test_error_names_file_and_cause(text, message):
    with pytest.raises(UserError, match=f"sweep.yaml: .*{message}"):
        parse_plan(text)
