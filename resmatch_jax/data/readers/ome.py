"""OME-XML: the metadata of each image, and the files of a multi-file set."""

import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import tifffile

from resmatch_jax.data.image import validate_shape
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.series import RGB_CHANNELS
from resmatch_jax.data.readers.units import convert_to_micrometers, convert_to_seconds, format_color
from resmatch_jax.errors import UserError
from resmatch_jax.storage.paths import get_suffix


@dataclass(frozen=True)
class OmeSet:
    """The OME-XML document that describes a file. It may be stored in another file.

    Attributes:
        xml: the document.
        entry_path: the TIFF file to open with it. tifffile treats that as the file which contains the document.
        files: the TIFF files that contain its planes.
        image_metadata: one entry per image.
        missing_images: the names of the images that were removed because none of their files exists.
    """

    xml: str
    entry_path: Path
    files: set[Path]
    image_metadata: list[ImageMetadata]
    missing_images: list[str]


def find_ome_set(path: Path) -> OmeSet | None:
    """Return the set that the TIFF or companion file `path` belongs to, or None if it has no OME-XML."""
    xml = _read_xml(path)
    if xml is None:
        return None
    root, xml_path = ElementTree.fromstring(xml), path
    if (reference := root.find("{*}BinaryOnly")) is not None:
        xml_path = _require_sibling(path, reference.attrib["MetadataFile"])
        root = ElementTree.fromstring(_read_xml(xml_path) or "")
    images = root.findall("{*}Image")
    for pixels in root.iterfind("{*}Image/{*}Pixels"):  # tifffile allocates a list of all declared planes
        validate_shape(tuple(int(pixels.attrib[f"Size{axis}"]) for axis in "TCZYX"), "TCZYX", str(path))
    names_by_image = [_list_file_names(image, root, xml_path) for image in images]
    entry_path, files, missing_images = path, [], []
    if get_suffix(path) != ".ome" and len({name for names in names_by_image for name in names}) <= 1:
        for tiff_data in root.iterfind(".//{*}TiffData"):
            del tiff_data[:]  # a single file may have been renamed, so its stored name is discarded
    else:
        for image, names in zip(images, names_by_image, strict=True):
            if any((path.parent / name).exists() for name in names):
                files += [_require_sibling(path, name) for name in names]
            else:  # for example, one position was copied out of a multi-position acquisition
                missing_images.append(image.get("Name", image.attrib["ID"]))
                root.remove(image)
        files = files or [_require_sibling(path, names_by_image[0][0])]
        entry_path = files[0] if get_suffix(xml_path) == ".ome" else xml_path
    metadata = [
        _parse_image(image, pixels) for image in root.iterfind("{*}Image") for pixels in image.iterfind("{*}Pixels")
    ]
    xml = ElementTree.tostring(root, encoding="unicode")
    return OmeSet(xml, entry_path, set(files or [path]), metadata, missing_images)


def _parse_image(image: ElementTree.Element, pixels: ElementTree.Element) -> ImageMetadata:
    planes, stage_label = pixels.findall("{*}Plane"), image.find("{*}StageLabel")
    first_plane = min(planes, key=lambda plane: [int(plane.get(f"The{axis}", 0)) for axis in "TCZ"], default=None)
    position = _parse_lengths(stage_label, "") | _parse_lengths(first_plane, "Position")
    channels = pixels.findall("{*}Channel")
    is_rgb = [channel.get("SamplesPerPixel") for channel in channels] == ["3"]
    name = (image if stage_label is None else stage_label).get("Name", "")
    return ImageMetadata(
        voxel_size=_parse_lengths(pixels, "PhysicalSize"),
        position=position,
        frame_interval=_parse_frame_interval(pixels, planes),
        channels=RGB_CHANNELS if is_rgb else tuple(map(_parse_channel, channels)),
        name=None if re.fullmatch(r"(Image[: ]?\d+)?", name) else name,
    )


def _parse_lengths(element: ElementTree.Element | None, prefix: str) -> dict[str, float]:
    attributes = {} if element is None else element.attrib
    return {
        axis: convert_to_micrometers(attributes[prefix + axis], attributes.get(f"{prefix}{axis}Unit", "um"))
        for axis in "ZYX"
        if prefix + axis in attributes
    }


def _parse_frame_interval(pixels: ElementTree.Element, planes: list[ElementTree.Element]) -> float | None:
    interval = convert_to_seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    if interval > 0:
        return interval
    times = {
        int(plane.get("TheT", 0)): convert_to_seconds(plane.get("DeltaT"), plane.get("DeltaTUnit", "s"))
        for plane in planes
        if plane.get("TheC", "0") == plane.get("TheZ", "0") == "0"
    }
    intervals = [times[index + 1] - time for index, time in times.items() if index + 1 in times]
    return statistics.median(intervals) if intervals else None


def _parse_channel(channel: ElementTree.Element) -> ChannelDisplay:
    rgba = channel.get("Color", "")  # a signed 32-bit integer
    color = format_color((int(rgba) % 2**32).to_bytes(4)) if re.fullmatch(r"-?\d+", rgba) else None
    return ChannelDisplay(channel.get("Name") or channel.get("Fluor") or None, color)


def _list_file_names(image: ElementTree.Element, root: ElementTree.Element, xml_path: Path) -> list[str]:
    """List the files that contain the planes of `image`. `xml_path` is identified by UUID, so it may be renamed."""
    uuids = image.findall(".//{*}TiffData/{*}UUID")
    names = (xml_path.name if uuid.text == root.get("UUID") else uuid.get("FileName", xml_path.name) for uuid in uuids)
    return list(dict.fromkeys(names)) or [xml_path.name]


def _read_xml(path: Path) -> str | bytes | None:
    if get_suffix(path) == ".ome":
        return path.read_bytes()  # the XML parser handles the encoding
    with tifffile.TiffFile(path) as tif:
        return tif.ome_metadata


def _require_sibling(path: Path, name: str) -> Path:
    sibling = path.parent / name
    if not sibling.is_file():
        raise UserError(
            f"{path} is part of a multi-file OME-TIFF, and {name} is missing. "
            "Put all its files in one local directory, under their original names."
        )
    return sibling
