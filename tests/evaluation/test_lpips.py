import numpy as np
import pytest
from safetensors.numpy import save_file

from resmatch_jax.evaluation.backbones import WEIGHT_SOURCES, load_backbone
from resmatch_jax.evaluation.lpips import Lpips
from resmatch_jax.evaluation.protocol import normalize_min_max
from resmatch_jax.evaluation.tracks import score_lateral_track
from tests.evaluation.fakes import build_lpips_oracle, create_plane_pair


def test_vgg16_distance_matches_the_lpips_package(tmp_path):
    oracle, weights = build_lpips_oracle("vgg")
    save_file(weights, tmp_path / WEIGHT_SOURCES["vgg16"].file_name)
    first, second = map(normalize_min_max, create_plane_pair(0, (3, 32, 32)))
    lpips = Lpips(load_backbone("vgg16", tmp_path))
    np.testing.assert_allclose(lpips(first, second)[0], oracle(first, second), rtol=1e-3)
    truth, restored = (np.hstack(list(images))[None] for images in (first, second))
    track = score_lateral_track(7 * truth + 100, 7 * restored + 100, lpips)
    assert track[f"lpips ({lpips.label})"] == pytest.approx(oracle(first, second).mean(), rel=1e-3)
