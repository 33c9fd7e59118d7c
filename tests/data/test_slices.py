import itertools

import numpy as np
import pytest

from resmatch_jax.data.files import open_stack
from resmatch_jax.data.writers import write_image
from resmatch_jax.errors import UserError


def write_slices(directory, names):
    """Each slice is filled with its index in `names`."""
    for index, name in enumerate(names):
        write_image(directory / f"{name}.tif", np.full((8, 9), index), "YX", {"Y": 0.1, "X": 0.1})
    return directory


@pytest.mark.parametrize(
    "names", [["z1", "z2", "z10"], ["t1", "t2", "t3"], ["z1_120559", "z2_120600", "z3_120601"], ["a", "b", "c"]]
)
def test_single_sequence_is_stacked_in_natural_order(tmp_path, names):
    stack = open_stack(write_slices(tmp_path / "embryo", names))
    assert (stack.axes, stack.name, stack.pixel_size) == ("ZYX", "embryo", pytest.approx(0.1))
    assert stack.read(Y=0, X=0).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("pattern", "axes", "shape"),
    [
        ("cell_z{:02}_ch{:02}", "ZCYX", (3, 2)),
        ("C{1}-day3 {0}", "ZCYX", (3, 2)),
        ("img_channel{2}_position000_time{0}_z{1}", "TZCYX", (2, 3, 2)),
    ],
)
def test_labeled_numbers_become_axes(tmp_path, pattern, axes, shape):
    names = [pattern.format(*index) for index in np.ndindex(shape)]
    stack = open_stack(write_slices(tmp_path, names))
    assert stack.axes == axes
    np.testing.assert_array_equal(stack.data[..., 0, 0], np.arange(len(names)).reshape(shape))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([f"z{z}_pos{p}" for z, p in np.ndindex(3, 2)], r"2 numbers vary.*z from 0 to 2, pos from 0 to 1"),
        ([f"z{z}_ch{c}" for z, c in np.ndindex(3, 2)][:-1], "Add any missing files"),
        ([f"{n}_ch{n % 2}" for n in range(4)], "an unlabeled number from 0 to 3, ch from 0 to 1"),
        ([f"{dye}_{z}" for dye, z in itertools.product(["DAPI", "GFP"], range(3))], "DAPI_#, GFP_#"),
    ],
)
def test_rejects_names_that_do_not_identify_one_stack(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        open_stack(write_slices(tmp_path, names))


def test_rejects_mixed_sizes_and_single_plane(tmp_path):
    write_image(write_slices(tmp_path, ["z1", "z2"]) / "overview.tif", np.zeros((4, 4)), "YX")
    with pytest.raises(UserError, match=r"3 images.*overview\.tif is YX \(4, 4\)"):
        open_stack(tmp_path)
    with pytest.raises(UserError, match="no planes along Z"):
        open_stack(tmp_path / "z1.tif")
