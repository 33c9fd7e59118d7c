import numpy as np
import pytest
from scipy import linalg

from resmatch_jax.evaluation.backbones import Backbone
from resmatch_jax.evaluation.fid import Gaussian, InceptionFeatures, compute_frechet_distance
from resmatch_jax.evaluation.protocol import normalize_min_max
from tests.evaluation.fakes import create_plane_pair, get_state_arrays


def randomize_weights(torch, network):
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            for tensor, center in ((layer.weight, 1), (layer.bias, 0), (layer.running_mean, 0), (layer.running_var, 1)):
                torch.nn.init.uniform_(tensor, center - 0.2, center + 0.2)
    return network.eval()


def test_inception_2015_matches_torch_fidelity(monkeypatch):
    torch = pytest.importorskip("torch")
    module = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
    monkeypatch.setattr(module, "load_state_dict_from_url", lambda *_, **__: {})
    monkeypatch.setattr(module.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
    oracle = randomize_weights(torch, module.FeatureExtractorInceptionV3("inception", ["768"]))
    images = normalize_min_max(create_plane_pair(0, (2, 64, 64))[1])
    (expected,) = oracle((255 * torch.tensor(images)).byte()[:, None].repeat(1, 3, 1, 1))
    features = InceptionFeatures(Backbone("inception-2015", "random", get_state_arrays(oracle)))(images)
    np.testing.assert_allclose(features, expected, atol=1e-4 * float(expected.max()))


@pytest.mark.parametrize("feature_count", [5, 200])
def test_frechet_distance_matches_the_matrix_square_root(feature_count):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(feature_count, 12)) @ rng.normal(size=(12, 12)), 1 + rng.normal(size=(90, 12))
    root = linalg.sqrtm(np.cov(a.T) @ np.cov(b.T)).real
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(np.cov(a.T) + np.cov(b.T) - 2 * root)
    assert compute_frechet_distance(Gaussian.from_features(a), Gaussian.from_features(b)) == pytest.approx(
        expected, rel=1e-6
    )
