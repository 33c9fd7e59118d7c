import numpy as np
import pytest
from scipy import io, ndimage, stats

from resmatch_jax.errors import UserError
from resmatch_jax.evaluation import quality


def create_texture(seed, shape=(192, 288), sigma=1.5):
    plane = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return np.round(255 * (plane - plane.min()) / np.ptp(plane))


def test_vif_is_1_for_identical_planes_and_decreases_with_blur():
    plane = create_texture(0)
    scores = [quality.vif(ndimage.gaussian_filter(plane, sigma), plane) for sigma in (0, 1, 3)]
    assert scores[0] == pytest.approx(1, abs=1e-6)
    assert scores[0] > scores[1] > scores[2] > 0


def test_vif_agrees_with_sewar():
    sewar = pytest.importorskip("sewar")
    plane = create_texture(0)
    other = ndimage.gaussian_filter(plane, 1) + np.random.default_rng(1).normal(0, 4, plane.shape)
    assert quality.vif(other, plane) == pytest.approx(sewar.vifp(plane, other), rel=1e-6)


def test_piqe_is_100_for_a_constant_plane_and_increases_with_noise():
    assert quality.piqe(np.full((40, 40), 7.0)) == 100
    plane = create_texture(0, sigma=1.0)
    assert quality.piqe(plane + np.random.default_rng(1).normal(0, 60, plane.shape)) > quality.piqe(plane) + 10


@pytest.mark.parametrize("sigma", [0.7, 1.5, 3.0])
def test_piqe_agrees_with_pypiqe(sigma):
    pypiqe = pytest.importorskip("pypiqe")
    plane = create_texture(0, (100, 150), sigma)
    assert quality.piqe(plane) == pytest.approx(pypiqe.piqe(plane.astype(np.uint8))[0], abs=0.05)


def test_generalized_gaussian_fit_recovers_known_parameters():
    values = stats.gennorm.rvs(1.3, scale=2.0, size=(1, 300, 300), random_state=0)
    np.testing.assert_allclose(np.ravel(quality._fit_generalized_gaussian(values)), [1.3, 2, 2], rtol=0.04)


def test_niqe_measures_the_distance_from_the_given_model(tmp_path):
    features = np.concatenate([quality.compute_niqe_features(create_texture(seed, (480, 480))) for seed in (1, 2)])
    io.savemat(tmp_path / "model.mat", {"mu_prisparam": features.mean(0), "cov_prisparam": np.cov(features.T)})
    model = quality.NiqeModel.read(tmp_path / "model.mat")
    assert quality.niqe(create_texture(0, sigma=4), model) > 3 * quality.niqe(create_texture(0), model)
    assert np.isnan(quality.niqe(create_texture(0, (90, 300)), model))
    with pytest.raises(UserError, match=r"absent\.mat.*NIQE model"):
        quality.NiqeModel.read(tmp_path / "absent.mat")
