"""Test images, and writers for the formats whose reader libraries cannot write."""

import json
import struct

import numpy as np
import tensorstore

from resmatch_jax.data.files import open_images
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata

STACK = np.random.default_rng(0).integers(0, 100, (6, 40, 50)).astype(np.uint16)
METADATA = ImageMetadata(
    voxel_size={"Z": 0.25, "Y": 0.125, "X": 0.125},
    position={"Z": 1.0, "Y": 120.0, "X": -40.0},
    frame_interval=2.5,
    channels=(ChannelDisplay("DAPI", "0000FF"), ChannelDisplay("α<5", "FF00FF")),
    intensity_unit="photons",
    name="B2 é & 0",
)


def read_all_planes(path):
    return [image.read(**plane) for image in open_images(path) for plane in image.planes()]


def write_ome_zarr(directory, pixels, multiscale, **attributes):
    """Write a Zarr 3 image group. The keys of `multiscale` describe the array at the path "0"."""
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(directory / "0")}}
    tensorstore.open(spec, create=True, shape=pixels.shape, dtype=pixels.dtype).result().write(pixels).result()
    write_zarr_group(directory, multiscales=[multiscale], **attributes)
    return directory


def write_zarr_group(directory, **attributes):
    (directory / "zarr.json").write_text(json.dumps({"node_type": "group", "attributes": {"ome": attributes}}))


def build_multiscale(axes, scale, translation=None, unit="micrometer"):
    types = {"t": {"type": "time", "unit": "millisecond"}, "c": {"type": "channel"}}
    transforms = [{"type": "scale", "scale": scale}]
    transforms += [{"type": "translation", "translation": translation}] if translation else []
    return {
        "axes": [{"name": name} | types.get(name, {"type": "space", "unit": unit}) for name in axes],
        "datasets": [{"path": "0", "coordinateTransformations": transforms}],
    }


def write_czi(path, subblocks, xml):
    """Write an uncompressed CZI. Each subblock is (start index by dimension, uint16 pixels as YX or BGR YXS)."""

    def pack_segment(name, content):
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    header_size, body, entries = 32 + 512, b"", []
    for starts, pixels in subblocks:
        sizes = dict(zip("YX", pixels.shape, strict=False))
        pixel_type = 1 if pixels.ndim == 2 else 4
        entry = struct.pack("<2siqii6xi", b"DV", pixel_type, header_size + len(body), 0, 0, len(starts))
        for dim in sorted(starts, key="XYZCTSM".index):
            entry += struct.pack("<4siifi", dim.encode(), starts[dim], sizes.get(dim, 1), 0, sizes.get(dim, 1))
        entries.append(entry)
        prefix = struct.pack("<iiq", 0, 0, pixels.nbytes) + entry
        body += pack_segment(b"ZISRAWSUBBLOCK", prefix.ljust(256, b"\0") + pixels.tobytes())
    metadata = pack_segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml.encode())
    directory = pack_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    metadata_position = header_size + len(body)
    header = struct.pack("<ii40xiqqiq", 1, 0, 0, metadata_position + len(metadata), metadata_position, 0, 0)
    path.write_bytes(pack_segment(b"ZISRAWFILE", header.ljust(512, b"\0")) + body + metadata + directory)
    return path
