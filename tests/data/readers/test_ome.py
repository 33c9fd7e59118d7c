import numpy as np
import pytest
import tifffile

from resmatch_jax.data.files import find_images, open_image, open_images
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.errors import UserError
from tests.data.fakes import STACK, read_all_planes


def write_ome_set(directory, positions):
    """Each position is a list of file names, one per plane. Every file contains the complete XML."""
    tiff_data = [
        "".join(
            f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">{name}</UUID></TiffData>'
            for z, name in enumerate(names)
        )
        for names in positions
    ]
    images = "".join(
        f'<Image ID="Image:{i}" Name="Pos{i}"><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="50" SizeY="40" '
        f'SizeZ="{len(names)}" SizeC="1" SizeT="1" PhysicalSizeX="{i + 1}">{tiff_data[i]}</Pixels></Image>'
        for i, names in enumerate(positions)
    )
    for plane, name in zip(STACK, (name for names in positions for name in names), strict=False):
        xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{name}">{images}</OME>'
        tifffile.imwrite(directory / name, plane, description=xml, metadata=None)


def test_multi_file_set_is_one_input_and_reports_missing_files(tmp_path, caplog):
    write_ome_set(tmp_path, [["a.tif", "b.tif"], ["c.tif", "d.tif"]])
    assert find_images([tmp_path]) == [tmp_path / "a.tif"]
    for name in "abcd":
        np.testing.assert_array_equal(read_all_planes(tmp_path / f"{name}.tif"), STACK[:4])
    (tmp_path / "a.tif").unlink()
    with pytest.raises(UserError, match=r"a\.tif is missing"):
        open_images(tmp_path / "d.tif")
    (tmp_path / "b.tif").unlink()
    np.testing.assert_array_equal(read_all_planes(tmp_path / "d.tif"), STACK[2:4])
    assert open_image(tmp_path / "d.tif").metadata == ImageMetadata({"X": 2}, name="Pos1")
    assert "Pos0, whose files are not in its directory" in caplog.text


@pytest.mark.parametrize("time_increment", [{}, {"TimeIncrement": 2500, "TimeIncrementUnit": "ms"}])
def test_reads_position_interval_and_channels(tmp_path, time_increment):
    planes = {"PositionX": [1.5] * 6, "PositionXUnit": ["mm"] * 6}
    metadata = time_increment | {
        "axes": "TCYX",
        "PhysicalSizeX": 0.1,
        "Channel": {"Name": ["DAPI", "Cy5"], "Color": [0xFFFF, -0xFF0001]},
        "Plane": planes | ({} if time_increment else {"DeltaT": [0, 0.1, 2.5, 2.6, 5, 5.1]}),
    }
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK.reshape(3, 2, 40, 50), metadata=metadata)
    channels = ChannelDisplay("DAPI", "0000FF"), ChannelDisplay("Cy5", "FF00FF")
    assert open_image(tmp_path / "a.ome.tif").metadata == ImageMetadata({"X": 0.1}, {"X": 1500}, 2.5, channels)
