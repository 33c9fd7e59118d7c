import struct

import mrcfile
import numpy as np
import pytest

from resmatch_jax.data.files import open_image
from resmatch_jax.errors import UserError
from tests.data.fakes import STACK


def test_standard_header_is_in_angstroms(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", STACK.astype(">f4")) as file:
        file.voxel_size, file.header.origin.x = (650, 650, 3000), 20_000
    image = open_image(tmp_path / "a.mrc")
    assert image.voxel_size == pytest.approx({"Z": 0.3, "Y": 0.065, "X": 0.065})
    assert image.metadata.position == pytest.approx({"X": 2})
    np.testing.assert_array_equal(image.read(), STACK)


@pytest.mark.parametrize("offset", [8, 92], ids=["planes", "extended header"])
def test_rejects_header_that_exceeds_file(tmp_path, offset):
    mrcfile.write(tmp_path / "a.mrc", STACK)
    with (tmp_path / "a.mrc").open("r+b") as file:
        file.seek(offset)
        file.write(struct.pack("<i", 2**31 - 1))
    with pytest.raises(UserError, match=r"a\.mrc"):
        open_image(tmp_path / "a.mrc")
