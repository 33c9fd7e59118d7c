"""The metadata of TIFF dialects other than OME."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.imagej import read_imagej_metadata
from resmatch_jax.data.readers.series import RGB_CHANNELS, sanitize_metadata
from resmatch_jax.data.readers.units import convert_to_micrometers, convert_to_seconds, format_color

_RGB_PHOTOMETRIC = 2
# The kinds of series whose coordinates come from the resolution tags or from the ImageJ description alone.
_TAG_BASED_KINDS = {"imagej", "shaped", "generic", "uniform"}
# tifffile gives these kinds of series coordinates without units: (length unit, time unit).
_IMPLICIT_UNITS = {"mmstack": ("um", "ms"), "ndtiff": ("um", "ms"), "scanimage": ("um", "s")}


def read_tiff_metadata(tif: Any, series: Any) -> ImageMetadata:
    """Read the metadata of one series from every dialect that its file has.

    Args:
        tif: the open `tifffile.TiffFile`.
        series: one of its `tifffile.TiffPageSeries`.

    Returns:
        For each value, that of the first source which has it: the vendor's tags, tifffile's series coordinates, the
        ImageJ description, and the resolution tags.
    """
    sources = [read(tif) for flag, read in _VENDOR_READERS.items() if getattr(tif, flag)]
    if series.kind not in _TAG_BASED_KINDS:
        sources.append(_read_coordinates(series))
    if series.kind == "shaped":
        sources.append(_read_ome_keys(tif.shaped_metadata[0]))
    if series.keyframe.photometric == _RGB_PHOTOMETRIC and not series.axes.startswith("S"):
        sources.append(ImageMetadata(channels=RGB_CHANNELS))
    # tifffile's JSON description receives ImageJ's keys when a script passes them without imagej=True.
    imagej = read_imagej_metadata(tif.imagej_metadata or (tif.shaped_metadata or [{}])[0], series.keyframe)
    # ImageJ preserves no vendor tags, but Micro-Manager writes both, and its ImageJ description is editable.
    sources.insert(0 if series.kind == "imagej" else len(sources), imagej)
    return _merge_metadata(sources)


def _merge_metadata(sources: list[ImageMetadata]) -> ImageMetadata:
    merged: dict[str, Any] = {}
    for source in map(sanitize_metadata, reversed(sources)):
        for field in dataclasses.fields(source):
            value = getattr(source, field.name)
            if isinstance(value, Mapping):
                merged[field.name] = merged.get(field.name, {}) | dict(value)
            elif value and (field.name != "channels" or any(item.name or item.color for item in value)):
                merged[field.name] = value
    return ImageMetadata(**merged)


def _read_coordinates(series: Any) -> ImageMetadata:
    length_unit, time_unit = _IMPLICIT_UNITS.get(series.kind, (None, None))
    units = {"Z": length_unit, "Y": length_unit, "X": length_unit, "T": time_unit} | series.coord_units
    steps, attributes = series.coord_scales, series.attrs
    if series.kind == "scanimage" and "SI.hRoiManager.imagingFovUm" in series.parent.scanimage_metadata.get(
        "FrameData", {}
    ):
        units |= dict.fromkeys("YX", "um")  # tifffile reports the unit of the resolution tags
    elif series.kind == "scanimage":
        units |= {axis: series.coord_units.get(axis) for axis in "YX"}
    steps = {"Z": attributes.get("slice_spacing"), "T": attributes.get("frame_interval")} | steps
    return ImageMetadata(
        voxel_size={axis: convert_to_micrometers(steps.get(axis), units[axis]) for axis in "ZYX"},
        position={axis: convert_to_micrometers(series.coord_offsets.get(axis), units[axis]) for axis in "ZYX"},
        frame_interval=convert_to_seconds(steps["T"], units["T"]),
        channels=tuple(ChannelDisplay(str(name)) for name in series.coords.get("C", ())),
    )


def _read_ome_keys(description: Mapping[str, Any]) -> ImageMetadata:
    """tifffile's JSON description receives OME's keys when a script passes them without ome=True."""
    keys = {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
    return ImageMetadata(
        {
            axis: convert_to_micrometers(description.get(key), description.get(f"{key}Unit", "um"))
            for axis, key in keys.items()
        },
        frame_interval=convert_to_seconds(description.get("TimeIncrement"), description.get("TimeIncrementUnit", "s")),
    )


def _read_lsm(tif: Any) -> ImageMetadata:
    lsm = tif.lsm_metadata
    display = lsm.get("ChannelColors") or {}
    names = dict(enumerate(display.get("ColorNames", ())))
    return ImageMetadata(
        voxel_size={axis: convert_to_micrometers(lsm[f"VoxelSize{axis}"], "m") for axis in "ZYX"},
        position={axis: convert_to_micrometers(lsm.get(f"Origin{axis}"), "m") for axis in "ZYX"},
        channels=tuple(
            ChannelDisplay(names.get(index), format_color(color))
            for index, color in enumerate(display.get("Colors", ()))
        ),
    )


def _read_stk(tif: Any) -> ImageMetadata:
    stk = tif.stk_metadata
    unit = stk.get("CalibrationUnits") if stk.get("SpatialCalibration") else None
    pixel_size = {axis: convert_to_micrometers(stk.get(f"{axis}Calibration"), unit) for axis in "YX"}
    return ImageMetadata({"Z": float(np.ravel(stk.get("ZDistance", 0))[0])} | pixel_size)


def _read_metaseries(tif: Any) -> ImageMetadata:
    plane = tif.metaseries_metadata["PlaneInfo"]
    unit = plane.get("spatial-calibration-units") if plane.get("spatial-calibration-state") else None
    return ImageMetadata(
        voxel_size={
            axis: convert_to_micrometers(plane.get(f"spatial-calibration-{axis.lower()}"), unit) for axis in "YX"
        },
        position={axis: convert_to_micrometers(plane.get(f"stage-position-{axis.lower()}"), "um") for axis in "YX"},
        channels=(ChannelDisplay(str(plane.get("_IllumSetting_", "")) or None),),
        name=str(plane.get("stage-label", "")) or None,
    )


def _read_micromanager(tif: Any) -> ImageMetadata:
    plane = tif.pages.first.tags.valueof("MicroManagerMetadata")
    plane = plane if isinstance(plane, Mapping) else {}
    return ImageMetadata(
        voxel_size=dict.fromkeys("YX", convert_to_micrometers(plane.get("PixelSizeUm"), "um")),
        position={axis: convert_to_micrometers(plane.get(f"{axis}PositionUm"), "um") for axis in "YX"},
    )


def _read_fei(tif: Any) -> ImageMetadata:
    scan = tif.fei_metadata.get("Scan", {})
    keys = {"Y": "PixelHeight", "X": "PixelWidth"}
    return ImageMetadata({axis: convert_to_micrometers(scan.get(key), "m") for axis, key in keys.items()})


def _read_zeiss_sem(tif: Any) -> ImageMetadata:
    entry = tif.sem_metadata.get("ap_image_pixel_size") or tif.sem_metadata.get(
        "ap_pixel_size", ()
    )  # (label, size, unit)
    return ImageMetadata(dict.fromkeys("YX", convert_to_micrometers(*entry[1:])) if len(entry) == 3 else {})


def _read_tvips(tif: Any) -> ImageMetadata:
    return ImageMetadata(
        {axis: convert_to_micrometers(tif.tvips_metadata.get(f"PixelSize{axis}"), "nm") for axis in "YX"}
    )


# The dialects with values that tifffile's series coordinates lack, by the flag of `tifffile.TiffFile`.
_VENDOR_READERS: dict[str, Callable[[Any], ImageMetadata]] = {
    "is_lsm": _read_lsm,
    "is_stk": _read_stk,
    "is_metaseries": _read_metaseries,
    "is_micromanager": _read_micromanager,
    "is_fei": _read_fei,
    "is_sem": _read_zeiss_sem,
    "is_tvips": _read_tvips,
}
