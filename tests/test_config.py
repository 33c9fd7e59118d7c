import numpy as np
import pytest

from resmatch_jax.config import apply_overrides, flatten_config, list_presets, load_config
from resmatch_jax.errors import UserError
from resmatch_jax.superres.config import Config


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "my.yaml").write_bytes(text.encode(encoding))
        return load_config(Config(), tmp_path / "my.yaml")

    return load_text


@pytest.mark.parametrize("preset", list_presets())
def test_preset_loads(preset):
    expected_prefix = "fast" if "-2x" in preset else preset.split("-")[0]
    assert load_config(Config(), preset).network.name.startswith(expected_prefix)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings(load_text, encoding):
    text = "# 65 µm\r\npreset: paper\r\ntraining:\r\n  learning-rate: 2e-4\r\ndata:\r\nphotons: [5, 50]\r\n"
    config = load_text(text, encoding)
    assert (config.network.name, config.training.learning_rate, config.simulation.photons) == ("paper", 2e-4, (5, 50))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("training.steps", "0100", 100),
        ("training.steps", "40_000", 40_000),
        ("training.steps", "4e4", 40_000),
        ("training.steps", "100.0", 100),
        ("training.steps", '"100"', 100),
        ("training.minutes", "010", 10.0),
        ("training.learning_rate", "1E-3", 0.001),
        ("training.learning_rate", ".5", 0.5),
        ("training.clip_norm", "None", None),
        ("training.clip_norm", "~", None),
        ("data.augment", "no", False),
        ("data.augment", "'Off'", False),
        ("data.augment", "0", False),
        ("network.widths", "[48,64]", (48, 64)),
        ("network.widths", "[010, 020]", (10, 20)),
        ("network.widths", "8", (8,)),
    ],
)
def test_scalar_gives_typed_value(load_text, name, text, expected):
    value = flatten_config(load_text(f"{name}: {text}"))[name]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training:\n  lerning_rate: 1", "unknown setting 'training.lerning_rate'.*'training.learning_rate'"),
        ("training:\n  steps:5", "'training' is a section"),
        ("batch_size: 0", "'0' for 'training.batch_size'.*>= 1"),
        ("minutes: 1:30", "'1:30' for 'training.minutes'"),
        ("minutes: 30 min", "'training.minutes'.*without units"),
        ("minutes: nan", "'training.minutes'"),
        ("steps: 2024-13-01", "'training.steps'"),
        ("steps: 40.000", "'training.steps'.*integer"),
        ("steps: 40,000", "'training.steps'.*integer"),
        ("steps: yes", "'training.steps'"),
        ("augment: maybe", "'data.augment'.*true or false"),
        ("optimizer: Adam", "'training.optimizer'.*muon, adam"),
        ("learning_rate: 0,001", "'training.learning_rate'"),
        ("read_noise: [1,5, 2,5]", "comma in 'read_noise' is ambiguous"),
        ("read_noise: [0,05]", "comma in 'read_noise' is ambiguous"),
        ("psf_fwhm: 200", "'simulation.psf_fwhm'"),
        ("steps: 1\nsteps: 2", "'steps' is given twice"),
        ("steps: 1\ntraining:\n  steps: 2", "'training.steps' is given twice"),
        ("training:\n\tsteps: 2", "line 2.*steps.*Replace the tabs"),
        ("preset:\xa0fast\nsteps: 2", "non-breaking spaces"),
        ("widths: [8,\n", "invalid YAML"),
        ("steps = 5", "name: value"),
        ("preset: papr", "no preset 'papr'"),
    ],
)
def test_error_names_file_and_setting(load_text, text, message):
    with pytest.raises(UserError, match=f"my.yaml.*{message}"):
        load_text(text)


def test_legacy_code_page_is_rejected_with_remedy(load_text):
    with pytest.raises(UserError, match="Save it as UTF-8"):
        load_text("# 65 µm\nsteps: 1", "cp1252")


def test_minutes_replace_steps_of_preset(load_text):
    training = load_text("preset: paper\nminutes: 3").training
    assert (training.steps, training.minutes) == (None, 3)


def test_overrides_accept_python_and_numpy_values():
    config = apply_overrides(Config(), {"steps": 1e3, "widths": np.array([8, 16]), "training": {"ema": np.float32(0)}})
    assert (config.training.steps, config.network.widths, config.training.ema) == (1000, (8, 16), 0)
