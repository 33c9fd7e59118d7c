import json

import numpy as np
import pytest
import tifffile

from resmatch_jax import estimate_psf, open_image
from resmatch_jax.artifacts.provenance import is_own_provenance, read_output_provenance
from resmatch_jax.isotropic.psf.beads import read_psfs
from resmatch_jax.optics.kernels import measure_fwhm
from resmatch_jax.optics.pupil import make_gaussian_psf
from tests.isotropic.fakes import EMPTY_STACK, add_defect, simulate_noisy_stack


def test_blind_psf_is_estimated_saved_and_reported(tmp_path):
    result = estimate_psf(
        add_defect(simulate_noisy_stack(make_gaussian_psf([10, 2.5, 2.5]), 64), "zero_border"),
        tmp_path,
        voxel=(0.4, 0.1, 0.1),
        axes="ZYX",
        sfe_steps=2,
        kernels="gaussian",
    )
    summary, saved = json.loads((tmp_path / "psf.json").read_text()), open_image(tmp_path / "psf.tif")
    assert summary["fwhm_axial_um"] == pytest.approx(1.0, rel=0.15)
    assert summary["fwhm_lateral_um"] == pytest.approx(0.25, rel=0.25)
    assert summary["channels"][0]["invalid_fractions"]["padding"] == 1 - (56 / 64) ** 2
    assert all(is_own_provenance(read_output_provenance(path)) for path in tmp_path.glob("psf*"))
    assert saved.voxel_size == pytest.approx(dict.fromkeys("ZYX", 0.1))
    assert tifffile.imread(tmp_path / "psf_sections.tif").shape[1:] == (21, 21)
    assert (tmp_path / "psf.png").read_bytes().startswith(b"\x89PNG")
    # psf.tif is a valid value of --psf.
    np.testing.assert_allclose(
        measure_fwhm(read_psfs(tmp_path / "psf.tif", None, EMPTY_STACK)[0]), measure_fwhm(result.psf), rtol=0.01
    )
