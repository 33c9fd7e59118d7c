import pytest

from resmatch_jax.cli.command import parse_overrides
from resmatch_jax.config import apply_overrides, flatten_config
from resmatch_jax.errors import UserError
from resmatch_jax.superres.config import Config


@pytest.mark.parametrize(
    ("line", "name", "expected"),
    [
        ("--training.learning-rate 1e-3", "training.learning_rate", 0.001),
        ("--batch_size=010", "training.batch_size", 10),
        ("ema=0", "training.ema", 0),
        ("--clip-norm null", "training.clip_norm", None),
        ("--augment no", "data.augment", False),
        ("--augment", "data.augment", True),
        ("--widths 8", "network.widths", (8,)),
        ("--widths [8, 16]", "network.widths", (8, 16)),
        ("--photons 1 9", "simulation.photons", (1, 9)),
    ],
)
def test_override_gives_typed_value(line, name, expected):
    assert flatten_config(apply_overrides(Config(), parse_overrides(line.split())))[name] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--checkpoint-seconds 1:30", "'1:30' for 'training.checkpoint_seconds'"),
        ("--read-noise 1,5", "'1,5' for 'simulation.read_noise'"),
        ("--read-noise [1,5, 2,5]", "comma in '--read-noise' is ambiguous"),
        ("--warmup-steps 1.000", "'1.000' for 'training.warmup_steps'"),
        ("--clip-norm=", "'' for 'training.clip_norm'"),
        ("--ema", "'true' for 'training.ema'"),
        ("--ema 0.9 ema=0.5", "--ema is given twice"),
        ("--widths [8", "--widths: invalid YAML"),
        ("0.5", "'0.5' is not an option"),
    ],
)
def test_invalid_override_names_the_setting(line, message):
    with pytest.raises(UserError, match=message):
        apply_overrides(Config(), parse_overrides(line.split()))
