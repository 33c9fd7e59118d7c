import dataclasses

import numpy as np
import pytest

import resmatch_jax
from resmatch_jax.cli import main
from resmatch_jax.superres.config import SimulationConfig
from resmatch_jax.superres.simulate import encode_simulation_config
from tests.superres.helpers import run_failing_command, write_tiff


def test_simulated_inputs_pair_with_their_targets(tmp_path, capsys, truth):
    target = write_tiff(tmp_path / "targets/a.tif", truth, pixel_size=0.03)
    main(["simulate", str(target), "--out", str(tmp_path / "inputs"), "--photons", "100000", "--haze", "0"])
    written = resmatch_jax.open_image(tmp_path / "inputs/a.tif")
    assert (written.shape, written.pixel_size) == ((128, 128), pytest.approx(0.06))
    assert written.metadata.zoom == {"Y": 0.5, "X": 0.5}
    assert written.read().mean() == pytest.approx(truth.mean(), rel=0.02)
    assert "is an input" in run_failing_command(capsys, "simulate", target, "--out", target.parent, "--overwrite")


def test_noise_matches_photon_count_and_read_noise():
    flat = resmatch_jax.simulate(np.full((256, 256), 50.0), photons=10, read_noise=2)
    assert (flat.mean(), flat.std()) == pytest.approx((50, 5 * np.sqrt(10 + 4)), rel=0.02)


def test_provenance_omits_new_fields_at_their_defaults():
    config_type = dataclasses.make_dataclass("Extended", [("new", float, 0.0)], bases=(SimulationConfig,), frozen=True)
    encoded = encode_simulation_config(SimulationConfig(photons=20.0))
    assert encoded.startswith('{"scale":2,"psf_fwhm":') and encoded.endswith('"diffuse":0.0,"input_pixel_size":null}')
    assert encode_simulation_config(config_type(photons=20.0)) == encoded
    assert encode_simulation_config(config_type(photons=20.0, new=1.0)) == encoded[:-1] + ',"new":1.0}'
