import numpy as np
import pytest
from scipy import ndimage

from resmatch_jax import calibrate, evaluate, open_image
from resmatch_jax.datasets.pairs import match_pairs
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.superres.fitting.paired_data import PairedData
from resmatch_jax.superres.train import resolve_config


def find_padding_values(pixels):
    return measure_channels(open_image(pixels))[0].padding_values


@pytest.mark.parametrize("pedestal", [100, 2000])
@pytest.mark.parametrize("rows", [1, 16, 200])
def test_zero_border_is_preserved_and_does_not_affect_other_pixels(shipped_model, observed, pedestal, rows):
    image = observed / 10 + pedestal
    clean_result, padded = (shipped_model.predict(x, samples=1) for x in (image, np.pad(image, [(0, rows), (0, 0)])))
    assert abs(padded.mean[:200] - clean_result.mean[:200]).mean() < 0.1 * clean_result.std.mean()
    assert padded.std[:200].mean() == pytest.approx(clean_result.std[:200].mean(), rel=0.05)
    assert not any(output[-2 * rows :].any() for output in (padded.mean, padded.std, padded.samples[0]))


def test_dropped_frame_does_not_affect_other_frames(shipped_model, observed):
    image = observed / 10 + 100
    clean_result, series = shipped_model.predict(image), shipped_model.predict(np.stack([image, 0 * image]), axes="TYX")
    np.testing.assert_allclose(series.mean[0], clean_result.mean, atol=1e-2)
    np.testing.assert_allclose(series.std[0], clean_result.std, atol=1e-2)
    assert not series.mean[1].any()


def test_the_corners_of_a_rotated_image_are_padding(observed):
    assert find_padding_values(ndimage.rotate(observed / 10 + 100, 10, order=1)) == (0,)


def test_zeros_that_were_measured_are_not_padding(truth, observed):
    rng = np.random.default_rng(0)
    counts = [gain * rng.poisson(mean * truth / truth.mean()) for mean in (0.1, 1, 2, 4, 5, 50) for gain in (1, 37)]
    clipped = [np.maximum(observed - level, 0) for level in np.percentile(observed, [0.05, 1, 30, 90])]
    flat = rng.normal(1, 0.01, truth.shape)
    counts += [change(image) for image in counts for change in (np.sqrt, lambda x: x / flat)]
    saturated = [np.minimum(observed, level) for level in np.percentile(observed, [70, 99])]
    for image in (*counts, *saturated, *clipped, *map(np.round, clipped), observed, 255.0 * (truth > truth.mean())):
        assert find_padding_values(image) == ()


def test_a_scale_bar_is_kept_and_dead_pixels_are_not(shipped_model, observed):
    image = observed / 10 + 500
    annotated = image.copy()
    annotated[120:124, 80:120], annotated[-2:], annotated[10:100:10, 50] = 65535, 0, 0
    clean_result, result = shipped_model.predict(image), shipped_model.predict(annotated)
    assert (result.mean[240:248, 160:240] == 65535).all() and result.mean[:200].min() > 400
    assert result.std[:200].mean() == pytest.approx(clean_result.std[:200].mean(), rel=0.1)
    assert result.too_uncertain()[:200].mean() == pytest.approx(clean_result.too_uncertain()[:200].mean(), abs=0.01)


@pytest.mark.parametrize("is_padded", [(1, 0), (0, 1), (1, 1)])
def test_padding_is_excluded_from_scores_calibration_and_loss(shipped_model, observed, truth, is_padded):
    clean = observed / 10 + 500, truth + 2000
    padded = [image.copy() for image in clean]
    for image, rows in zip(padded, np.multiply(is_padded, (4, 8)), strict=True):
        image[:rows] = 0
    expected, actual = (evaluate(shipped_model, *pair, samples=1) for pair in (clean, padded))
    for score in ("psnr", "interpolation_psnr", "coverage_95"):
        assert actual[score] == pytest.approx(expected[score], rel=0.02, abs=0.015)
    expected, actual = (calibrate(shipped_model, *pair).predict(clean[0]).std.mean() for pair in (clean, padded))
    assert actual == pytest.approx(expected, rel=0.1)

    config = resolve_config(None, {"augment": False}, None)
    weight = PairedData(match_pairs(*padded), config).make_batch_function(128, validation=False)(0, 0, range(1))[
        "weight"
    ][0]
    assert not weight[:4].any() and weight[8:96].all()


def test_hot_pixels_are_replaced_and_an_isolated_bead_is_not(shipped_model, observed, truth):
    hot = observed.copy()
    hot[60, 60], hot[20, 90] = 1e6, 3e5
    expected, actual = (evaluate(shipped_model, image, truth, samples=0) for image in (observed, hot))
    for score in ("psnr", "coverage_95"):
        assert actual[score] == pytest.approx(expected[score], rel=0.01)
    bead = observed + 1e6 * np.exp(-np.square(np.mgrid[-60:68, -60:68]).sum(0) / (2 * 0.6**2), dtype="f4")
    np.testing.assert_array_equal(measure_channels(open_image(bead))[0].fill_invalid_pixels(bead), bead)


def test_saturated_pixels_are_lower_bounds(shipped_model, observed, caplog):
    disc = 20_000 * ndimage.gaussian_filter(1.0 * (np.hypot(*np.mgrid[-64:64, -64:64]) < 20), 1.5)
    result = shipped_model.predict(np.minimum(observed + disc + 100, 4095).round(), samples=4)
    center = np.s_[108:148, 108:148]
    assert (abs(result.mean[center] - 20_000) < 1.96 * result.std[center]).all() and result.too_uncertain()[
        center
    ].all()
    assert result.samples[:, 128, 128].min() < 20_000 < result.samples[:, 128, 128].max()
    assert result.std[:60].max() < 200 and "% of the pixels of channel 0 are saturated" in caplog.text
