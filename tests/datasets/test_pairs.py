import numpy as np
import pytest
import tifffile
from scipy import ndimage

from resmatch_jax.datasets.crops import PairCropSampler, stack_examples
from resmatch_jax.datasets.pairs import compute_median_offset, find_data_directories, match_pairs
from resmatch_jax.errors import UserError
from tests.datasets.fakes import create_pair


@pytest.fixture
def directories(tmp_path):
    for index, kind in enumerate(["input", "target"]):
        (tmp_path / kind).mkdir()
        for number in (1, 2, 10):
            tifffile.imwrite(tmp_path / kind / f"{number}.{'TIFF' if index else 'tif'}", create_pair(number)[index])
    return tmp_path / "input", tmp_path / "target"


def test_pairs_match_by_name_in_natural_order(directories):
    pairs = match_pairs(*directories)
    assert [(p.name, p.scale) for p in pairs] == [("1", 2), ("2", 2), ("10", 2)]


def test_unmatched_files_are_listed(directories):
    (directories[1] / "2.TIFF").rename(directories[1] / "3.TIFF")
    with pytest.raises(UserError, match=r"2\.tif has no target.*3\.TIFF has no input"):
        match_pairs(*directories)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (create_pair(10)[1], "do not show the same field"),
        (create_pair(2)[1][:127], "64×64 .* 127×128"),
        (np.stack([create_pair(2)[1]] * 5), "same channels, planes and frames"),
        (create_pair(2)[0], "one scale"),
        (np.where(np.eye(128), np.nan, create_pair(2)[1]), "NaN"),
    ],
)
def test_invalid_target_is_named(directories, target, message):
    tifffile.imwrite(directories[1] / "2.TIFF", target)
    with pytest.raises(UserError, match=message) as error:
        match_pairs(*directories)
    assert "2.TIFF" in str(error.value)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, (0.3, -2)), (2, (0, 0)), (2, (0.5, 1.2)), (3, (1, 1)), (4, (1.5, 0))]
)
def test_the_offset_is_measured_and_kept_under_every_symmetry(scale, offset):
    observed, target = create_pair(0, scale, offset, size=96)
    (pair,) = match_pairs(observed, target)
    assert pair.scale == scale
    assert compute_median_offset([pair]) == pytest.approx(offset, abs=0.06)

    batch = stack_examples(PairCropSampler([observed], [target], scale, offset, patch_size=24), 0, 0, range(40))
    positions = scale * np.mgrid[6:18, 6:18] + np.reshape(offset, (2, 1, 1))
    for input_crop, target_crop in zip(batch["observed"], batch["target"], strict=True):
        assert abs(ndimage.map_coordinates(target_crop, positions) - input_crop[6:18, 6:18]).max() < 0.03 * target.std()


def test_each_frame_has_its_own_offset_up_to_the_limit():
    observed, target = map(np.stack, zip(*(create_pair(0, 2, (drift, 0)) for drift in (0, 3, -6, 11)), strict=True))
    (pair,) = match_pairs(observed[:3], target[:3], "TYX")
    np.testing.assert_allclose(pair.plane_offsets, [(0, 0), (3, 0), (-6, 0)], atol=0.1)
    with pytest.raises(UserError, match="input pixels apart"):
        match_pairs(observed, target, "TYX")


def test_a_hot_pixel_does_not_hide_the_offset():
    observed, target = create_pair(0, 2, (1, 0))
    observed[30, 30] = 65535
    assert match_pairs(observed, target)[0].offset == pytest.approx((1, 0), abs=0.1)


def test_misnamed_input_directory_is_rejected(tmp_path):
    (tmp_path / "target").mkdir()
    assert find_data_directories(tmp_path) == (None, tmp_path / "target")
    (tmp_path / "Inputs").mkdir()
    with pytest.raises(UserError, match="input/ for real pairs"):
        find_data_directories(tmp_path)
