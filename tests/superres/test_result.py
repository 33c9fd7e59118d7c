import numpy as np

from resmatch_jax.data.image import Image
from resmatch_jax.superres.result import Result


def make_result(mean, std, axes="YX"):
    return Result(mean, std, None, axes, {}, Image(mean, axes))


def make_spots(peak_std):
    """Return spots of 100 on a background of 10, whose σ is 0.5."""
    spots = np.zeros((64, 64), np.float32)
    spots[8::16, 8::16] = spots[9::16, 8::16] = 1
    return 10 + 100 * spots, 0.5 + peak_std * spots


def test_default_marks_only_structures_below_three_stds():
    mean, std = make_spots(peak_std=20)
    assert not make_result(mean, std).too_uncertain().any()
    np.testing.assert_array_equal(make_result(*make_spots(peak_std=40)).too_uncertain(), mean > 10)


def test_explicit_thresholds_replace_the_default():
    result = make_result(*make_spots(peak_std=20))
    np.testing.assert_array_equal(result.too_uncertain(tolerance=0.15), result.mean > 10)
    assert result.too_uncertain(max_std=0.4).all() and not result.too_uncertain(tolerance=0.5).any()


def test_bright_frame_does_not_change_the_mask_of_another():
    mean, std = make_spots(peak_std=40)
    series = make_result(np.stack([mean, 30 * mean]), np.stack([std, std]), "TYX")
    np.testing.assert_array_equal(series.too_uncertain(), [mean > 10, np.zeros_like(mean, bool)])
