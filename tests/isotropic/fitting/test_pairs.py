import numpy as np
import pytest

from resmatch_jax.isotropic.config import resolve_config
from resmatch_jax.isotropic.fitting.pair_sources import create_pair_source
from resmatch_jax.isotropic.fitting.pairs import Specimen, make_training_volumes, split_validation_strip
from resmatch_jax.optics.pupil import make_gaussian_psf
from tests.isotropic.fakes import LOW_NOISE_CAMERA


@pytest.mark.parametrize("source_name", ["reimaged", "slices"])
def test_training_prior_lacks_axial_detail(source_name, tmp_path):
    grating = 0.5 + 0.4 * np.cos(2 * np.pi * np.arange(48) / 5)  # far above the PSF's axial cutoff frequency
    density = (grating[:, None, None] + grating[:20] + np.zeros((1, 12, 1))).astype(np.float32)
    config = resolve_config(None, {"source": source_name})
    source = create_pair_source(config, make_gaussian_psf([8, 2, 2]), LOW_NOISE_CAMERA)
    volumes = make_training_volumes(Specimen(density, density > 0), 3.5, source, source.create_prior(20), 0, tmp_path)

    def measure_contrast(volume, axis):
        profile = np.moveaxis(volume[10:30, :, 5:15], axis, 0).mean(axis=(1, 2))
        return abs(np.fft.fft(profile)[len(profile) // 5])

    assert measure_contrast(volumes.prior, 0) < 0.1 * measure_contrast(volumes.target, 0)
    assert measure_contrast(volumes.prior, 2) == pytest.approx(measure_contrast(volumes.target, 2), rel=0.25)


def test_validation_strip_is_disjoint_from_training_part():
    density = np.arange(4 * 100 * 3).reshape(4, 100, 3)
    training, validation = split_validation_strip(Specimen(density, density >= 0), 0.2)
    assert validation.density.shape == (4, 20, 3)
    assert sorted([*training.density.ravel(), *validation.density.ravel()]) == list(range(density.size))


def test_validation_strip_extends_past_padding():
    valid_mask = np.broadcast_to((abs(np.arange(100) - 49.5) < 25)[:, None], (4, 100, 3))
    _, validation = split_validation_strip(Specimen(1.0 * valid_mask, valid_mask), 0.2)
    assert validation.valid_mask.sum() == pytest.approx(0.2 * valid_mask.sum(), rel=0.11)
