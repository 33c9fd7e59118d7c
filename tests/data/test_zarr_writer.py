import json

import numpy as np
import tensorstore

from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.data.writers import write_image
from tests.data.fakes import METADATA


def read_attributes(path):
    attributes = json.loads((path / ".zattrs").read_text())
    multiscale = attributes["multiscales"][0]
    transforms = multiscale["datasets"][0]["coordinateTransformations"]
    return attributes | multiscale | {item["type"]: item[item["type"]] for item in transforms}


def test_stores_standard_axis_order_and_metadata(tmp_path):
    pixels = np.arange(840).reshape(4, 3, 2, 5, 7)
    write_image(tmp_path / "out/../a.zarr", pixels, "TZCYX", metadata=METADATA)
    attributes = read_attributes(tmp_path / "a.zarr")
    assert [(axis["name"], axis.get("unit")) for axis in attributes["axes"]][:3] == [
        ("t", "second"), ("c", None), ("z", "micrometer")
    ]  # fmt: skip
    assert (attributes["scale"], attributes["translation"]) == ([2.5, 1, 0.25, 0.125, 0.125], [0, 0, 1, 120, -40])
    window = {"min": 35, "start": 35, "max": 839, "end": 839}
    assert attributes["omero"]["channels"][1] == {"label": "α<5", "color": "FF00FF", "active": True, "window": window}
    assert attributes["name"] == METADATA.name
    store = tensorstore.open({"driver": "zarr", "kvstore": {"driver": "file", "path": str(tmp_path / "a.zarr/0")}})
    np.testing.assert_array_equal(store.result().read().result(), pixels.swapaxes(1, 2))


def test_unknown_pixel_size_gives_input_pixel_coordinates_without_unit(tmp_path):
    metadata = ImageMetadata().resample_grid({"Y": 2, "X": 2}, {"Y": 0.5})
    write_image(tmp_path / "a.zarr", np.zeros((4, 4)), "YX", metadata=metadata)
    attributes = read_attributes(tmp_path / "a.zarr")
    assert (attributes["scale"], attributes["translation"]) == ([0.5, 0.5], [-0.25, 0])
    assert not any("unit" in axis for axis in attributes["axes"])
