import numpy as np
import pytest
from safetensors.numpy import save_file

from resmatch_jax.evaluation import protocol
from resmatch_jax.evaluation.backbones import WEIGHT_SOURCES
from resmatch_jax.evaluation.protocol import Scorer, ScoringOptions
from tests.evaluation.fakes import build_lpips_oracle, create_plane_pair


def test_perceptual_scores_follow_the_authors_crop_protocol(tmp_path, monkeypatch):
    oracle, weights = build_lpips_oracle("alex")
    torch = pytest.importorskip("torch")
    torch.save(
        {name: torch.tensor(value) for name, value in weights.items()}, tmp_path / WEIGHT_SOURCES["alexnet"].file_name
    )
    torch.save({}, tmp_path / WEIGHT_SOURCES["inception-2015"].file_name)

    class MeanIntensityFeature:
        """One feature, whose FID is the squared difference of the means plus that of the standard deviations."""

        def __init__(self, backbone):
            self.label = backbone.label

        def __call__(self, images):
            return images.mean((1, 2))[:, None]

    def extract_crops(plane, origins=(0, 64, 128)):
        crops = [plane[:64, left : left + 64] for left in origins]
        return np.stack([(crop - crop.min()) / (np.ptp(crop) + 1e-8) for crop in crops])

    def compute_expected_fid(images):
        a, b = (x.mean((1, 2)) for x in (images, extract_crops(reference)))
        return (a.mean() - b.mean()) ** 2 + (a.std(ddof=1) - b.std(ddof=1)) ** 2

    monkeypatch.setattr(protocol, "InceptionFeatures", MeanIntensityFeature)
    truths, means = create_plane_pair(0, (2, 70, 200))
    samples, reference = (
        np.stack([create_plane_pair(0, (2, 70, 200), noise)[1] for noise in (600, 900)], 1),
        create_plane_pair(1, (64, 192))[0],
    )
    truths[:, :, :64] = 0
    scorer = Scorer(ScoringOptions("paper"), [reference], tmp_path)
    for plane in zip(truths, means, samples, strict=True):
        scorer.add_plane(*plane)
    scores, rows = scorer.compute_scores()

    pairs_with_signal = [
        [extract_crops(plane, (64, 128)) for plane in (truths[i], sample)] for i in range(2) for sample in samples[i]
    ]
    assert rows[1]["lpips"] == pytest.approx(oracle(extract_crops(truths[1]), extract_crops(means[1])).mean(), rel=1e-3)
    assert scores["sample_lpips"] == pytest.approx(np.mean([oracle(*pair) for pair in pairs_with_signal]), rel=1e-3)
    assert scores["fid"] == pytest.approx(
        compute_expected_fid(np.concatenate([extract_crops(mean) for mean in means])), rel=1e-3
    )
    assert scores["sample_fid"] == pytest.approx(
        np.mean([compute_expected_fid(sample) for _, sample in pairs_with_signal]), rel=1e-3
    )
    assert scores["lpips_backbone"].startswith("alexnet with other weights") and not scores["missing"]

    masked_scorer = Scorer(ScoringOptions("paper"), [reference], tmp_path)
    masked_scorer.add_plane(truths[1], means[1], samples[1, :0], truths[1] > 0)
    expected = oracle(*(extract_crops(plane, (64, 128)) for plane in (truths[1], means[1]))).mean()
    assert masked_scorer.compute_scores()[0]["lpips"] == pytest.approx(expected, rel=1e-3)


def test_missing_metrics_are_none_and_have_a_reason(tmp_path):
    save_file({"features.0.weight": np.zeros(3, np.float32)}, tmp_path / WEIGHT_SOURCES["vgg16"].file_name)
    scorer = Scorer(ScoringOptions("paper", lpips_backbone="vgg16"), backbones=tmp_path)
    scorer.add_plane(*create_plane_pair(0, (40, 40)), np.empty((0, 40, 40)))
    scores, _ = scorer.compute_scores()
    assert scores["micro_ms_ssim"] is scores["lpips"] is scores["fid"] is None
    for name, cause in {"micro_ms_ssim": "44 pixels", "lpips": "does not hold vgg16", "fid": "--fid-reference"}.items():
        assert cause in scores["missing"][name]
