import sys

import numpy as np
import pytest

from resmatch_jax.data.files import open_image, open_images
from resmatch_jax.data.metadata import ChannelDisplay
from resmatch_jax.errors import UserError
from tests.data.fakes import STACK, write_czi

pytest.importorskip("czifile")

XML = """<ImageDocument><Metadata>
<Scaling><Items><Distance Id="X"><Value>1e-7</Value></Distance><Distance Id="Y"><Value>1e-7</Value></Distance></Items>
</Scaling>
<Information><Image><Dimensions>
<Channels><Channel Id="Channel:0" Name="DAPI"><Color>#FF0000FF</Color></Channel></Channels>
<S><Scenes><Scene Index="0" Name="P1"><Shape Name="B2"/></Scene><Scene Index="1" Name="P2"/></Scenes></S>
</Dimensions></Image></Information>
<Experiment><Interval><TimeSpan><Value>2.5</Value></TimeSpan></Interval></Experiment>
</Metadata></ImageDocument>"""


def test_reads_scenes_with_metadata(tmp_path):
    scenes = STACK.reshape(2, 3, 40, 50)
    subblocks = [({"X": 100 * s, "Y": -7, "C": 0, "T": t, "S": s}, scenes[s, t]) for s, t in np.ndindex(2, 3)]
    images = open_images(write_czi(tmp_path / "a.czi", subblocks, XML))
    np.testing.assert_array_equal([image.data[...] for image in images], scenes, strict=True)
    assert [(image.axes, image.metadata.name) for image in images] == [("TYX", "B2 P1"), ("TYX", "P2")]
    metadata = images[1].metadata
    assert metadata.voxel_size == pytest.approx({"Y": 0.1, "X": 0.1})
    assert metadata.position == pytest.approx({"Y": -0.7, "X": 10})
    assert (metadata.frame_interval, metadata.channels) == (2.5, (ChannelDisplay("DAPI", "0000FF"),))


def test_stitches_mosaic_and_fills_missing_tiles_and_planes_with_zeros(tmp_path):
    subblocks = [({"X": 50 * m, "Y": 0, "Z": z, "M": m}, STACK[z + m]) for z, m in ((0, 0), (0, 1), (2, 1))]
    expected = np.zeros((3, 40, 100))
    expected[0], expected[2, :, 50:] = np.hstack(STACK[:2]), STACK[3]
    np.testing.assert_array_equal(open_image(write_czi(tmp_path / "a.czi", subblocks, XML)).read(), expected)


def test_reads_color_as_rgb(tmp_path):
    bgr = STACK[:3].transpose(1, 2, 0)
    image = open_image(write_czi(tmp_path / "a.czi", [({"X": 0, "Y": 0}, bgr)], XML))
    assert image.axes == "YXC"
    np.testing.assert_array_equal(image.read(), STACK[2::-1])


def test_missing_library_error_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "czifile", None)
    monkeypatch.delitem(sys.modules, "resmatch_jax.data.readers.czi", raising=False)
    (tmp_path / "a.czi").touch()
    with pytest.raises(UserError, match=r"a\.czi.*pip install czifile"):
        open_images(tmp_path / "a.czi")
