import numpy as np
import pytest

from resmatch_jax.evaluation import micro_ssim
from resmatch_jax.evaluation.micro_ssim import SCALE_WEIGHTS, micro_ms_ssim
from tests.evaluation.fakes import create_plane_pair


def test_scores_match_microssim():
    microssim = pytest.importorskip("microssim")
    truths, predictions = map(
        list, zip(create_plane_pair(0, (90, 131)), create_plane_pair(1, (200, 64), noise_std=900), strict=True)
    )
    truths[0] *= 3
    oracle = microssim.MicroMS3IM().fit(truths, predictions)
    expected = [float(oracle.score(g, p, betas=SCALE_WEIGHTS)) for g, p in zip(truths, predictions, strict=True)]
    assert max(expected) < 0.98
    assert micro_ms_ssim(predictions, truths) == pytest.approx(expected, abs=3e-4)


def test_gain_search_on_a_subset_gives_the_same_scores(monkeypatch):
    truths, predictions = zip(*(create_plane_pair(seed, (100, 100), 300 * seed) for seed in range(4)), strict=True)
    expected = micro_ms_ssim(predictions, truths)
    monkeypatch.setattr(micro_ssim, "_MAX_CACHED_PIXELS", 100**2)
    assert micro_ms_ssim(predictions, truths) == pytest.approx(expected, abs=1e-4)


def test_masked_padding_does_not_raise_the_score():
    truth, prediction = create_plane_pair(0, (256, 256), noise_std=3000)
    padded = [np.pad(plane, ((0, 256), (0, 0)), constant_values=plane.min()) for plane in (prediction, truth)]
    valid_mask = np.pad(np.ones(truth.shape, bool), ((0, 256), (0, 0)))
    (expected,) = micro_ms_ssim([prediction], [truth])
    assert micro_ms_ssim(padded[:1], padded[1:], [valid_mask]) == pytest.approx([expected], abs=0.003)
    assert micro_ms_ssim(padded[:1], padded[1:])[0] > expected + 0.01
