import numpy as np
import pytest
import tifffile

from resmatch_jax import UserError
from resmatch_jax.isotropic.stack.validation import open_validated_stack


@pytest.mark.parametrize(("z_ratio", "min_plane_count"), [(0.5, 31), (1, 16), (4, 8)])
def test_error_names_a_sufficient_plane_count(z_ratio, min_plane_count):
    stack, voxel = np.zeros((min_plane_count, 48, 48)), (z_ratio, 1, 1)
    with pytest.raises(UserError, match=f"Acquire at least {min_plane_count} "):
        open_validated_stack(stack[1:], "ZYX", voxel)
    assert open_validated_stack(stack, "ZYX", voxel).isotropic_shape[0] >= 16


def test_directory_of_slices_is_one_stack(tmp_path):
    stack = np.random.default_rng(0).random((12, 48, 48), np.float32)
    for index, plane in enumerate(stack):
        tifffile.imwrite(tmp_path / f"z{index}.tif", plane)
    np.testing.assert_array_equal(open_validated_stack(tmp_path, None, (4, 1, 1)).image.read(), stack)
