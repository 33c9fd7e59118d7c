"""TIFF and its dialects: ImageJ, OME, Micro-Manager, LSM, MetaMorph and this package's results."""

import json
import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from resmatch_jax.data.arrays import PagedArray, RawArray, validate_file_size
from resmatch_jax.data.headers import ImageHeader
from resmatch_jax.data.image import ArrayLike, make_corrupt_file_error, validate_shape
from resmatch_jax.data.readers import imagej, ome
from resmatch_jax.data.readers.series import UNKNOWN_AXIS, Series, standardize_axes
from resmatch_jax.data.readers.tiff_metadata import read_tiff_metadata
from resmatch_jax.storage.paths import get_suffix

logger = logging.getLogger(__name__)

RECORD_PREFIX = "resmatch-jax "  # precedes the JSON record in the Software tag of a result

_CORRUPTION_MESSAGES = re.compile(
    r"invalid page offset|invalid offset to|corrupted (tag list|file)|circular reference|series is missing"
    r"|failed to reshape|metadata specify|truncated (strip|tile)|zero byte count|incompletely written"
    r"|TiffTag 270 .*invalid value offset [1-9]"  # the description, which defines the axes
)
_MAX_SINGLE_PAGE_SERIES = 4


def read_file(path: Path) -> list[Series]:
    """Return every series except thumbnails."""
    with raise_on_logged_corruption(path):
        if get_suffix(path) != ".ome":
            with tifffile.TiffFile(path) as tif:
                if not tif.is_ome and not _is_appended_stack(tif):
                    return _open_all_series(tif, path, None)
        ome_set = ome.find_ome_set(path)
        if ome_set is None:
            with tifffile.TiffFile(path, is_shaped=False) as tif:
                return _open_all_series(tif, path, None)
        for name in ome_set.missing_images:
            logger.warning(f"{path} lists the image {name}, whose files are not in its directory.")
        # Micro-Manager's index is ignored, so that the OME-XML alone determines the files of the set.
        with tifffile.TiffFile(ome_set.entry_path, omexml=ome_set.xml, is_mmstack=False) as tif:
            return _open_all_series(tif, path, ome_set)


def read_header(path: Path) -> ImageHeader | None:
    """Return the header that this package wrote to `path`, or None if the file has none or is truncated."""
    with path.open("rb") as file, raise_on_logged_corruption(path), tifffile.TiffFile(file) as tif:
        header, page = _parse_header(tif), tif.pages.first
        if (
            header
            and page.dtype
            and page.dataoffsets[0] + math.prod(header.shape) * page.dtype.itemsize <= tif.filehandle.size
        ):
            return header
    return None


@contextmanager
def raise_on_logged_corruption(path: Path) -> Iterator[None]:
    """Suppress tifffile's log, and raise `UserError` for lost pixels, which tifffile would omit or fill with zeros."""
    thread_id, errors = threading.get_ident(), []

    def filter_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id and _CORRUPTION_MESSAGES.search(record.getMessage()):
            errors.append(make_corrupt_file_error(path, "it contains less data than its header describes"))
            raise errors[0]  # before tifffile allocates the zeros
        return record.thread != thread_id

    tifffile_logger = logging.getLogger("tifffile")
    tifffile_logger.addFilter(filter_record)
    try:
        yield
    finally:
        tifffile_logger.removeFilter(filter_record)
    if errors:  # tifffile caught the exception
        raise errors[0]


def _parse_header(tif: tifffile.TiffFile) -> ImageHeader | None:
    software = tif.pages.first.software
    if not software.startswith(RECORD_PREFIX + "{"):
        return None
    return ImageHeader.from_record(json.loads(software.removeprefix(RECORD_PREFIX)))


def _is_appended_stack(tif: tifffile.TiffFile) -> bool:
    """Detect frames that a script appended one at a time. tifffile reads each as a series, and Fiji reads one stack."""
    if not tif.is_shaped or len(tif.series) <= _MAX_SINGLE_PAGE_SERIES:
        return False
    signatures = {(series.shape, series.dtype, series.name) for series in tif.series}
    return signatures == {(tif.pages.first.shape, tif.pages.first.dtype, "")}


def _open_all_series(tif: tifffile.TiffFile, path: Path, ome_set: ome.OmeSet | None) -> list[Series]:
    all_series = [series for i, series in enumerate(tif.series) if i == 0 or not series.keyframe.is_reduced]
    kinds = [series.kind for series in all_series]
    if ome_set and kinds[0] != "shaped" and kinds != ["ome"] * len(ome_set.image_metadata):
        raise make_corrupt_file_error(path, "it does not contain the images that its OME metadata describes")
    return [_open_series(tif, series, index, ome_set) for index, series in enumerate(all_series)]


def _open_series(tif: tifffile.TiffFile, series: Any, series_index: int, ome_set: ome.OmeSet | None) -> Series:
    validate_shape(series.shape, series.axes, tif.filehandle.path)
    header = _parse_header(tif)
    if header and math.prod(header.shape) == series.size:
        return Series(_open_pixels(series, header.shape), header.axes, header.metadata)
    shape, axes = series.shape, standardize_axes(series.axes.upper(), unknown_letters="QI")
    if series.kind == "shaped" and series.axes.endswith("SYX") and '"axes"' not in series.keyframe.description:
        axes = UNKNOWN_AXIS * (len(axes) - 2) + "YX"  # tifffile marks any stack of 3 or 4 planes as color
    if ome_set:
        return Series(_open_pixels(series, shape), axes, ome_set.image_metadata[series_index])
    description = tif.imagej_metadata or {}
    # SCIFIO stores planes in the order of its own axes, whereas tifffile assumes ImageJ's order.
    scifio_axes = [axis for axis in imagej.parse_scifio_axes(description) if axis.length > 1]
    scifio_shape = tuple(axis.length for axis in scifio_axes)
    if axes.endswith("YX") and scifio_shape[-2:] == shape[-2:] and math.prod(scifio_shape) == series.size:
        shape, axes = scifio_shape, "".join(axis.letter for axis in scifio_axes[:-2]) + "YX"
    data = imagej.apply_intensity_calibration(_open_pixels(series, shape), description, tif.filehandle.path)
    return Series(data, axes, read_tiff_metadata(tif, series))


def _open_pixels(series: Any, shape: tuple[int, ...]) -> ArrayLike:
    keyframe = series.keyframe
    path = Path(keyframe.parent.filehandle.path)
    if not series.is_multifile and series.transform is None and series.dataoffset is not None:
        return RawArray(path, series.dataoffset, shape, series.dtype.newbyteorder(keyframe.parent.byteorder))
    pages = list(series)
    if any(page is None for page in pages) or len(pages) * keyframe.size != series.size:
        page_count = sum(page is not None for page in pages)
        raise make_corrupt_file_error(path, f"it contains {page_count} of its {series.size // keyframe.size} planes")
    for page in pages:
        _validate_page(page)

    def decode_page(page_index: int) -> np.ndarray:
        handle = pages[page_index].parent.filehandle
        handle.open()
        try:
            with raise_on_logged_corruption(path):
                pixels = pages[page_index].asarray(maxworkers=1)
        finally:
            handle.close()
        return pixels if series.transform is None else series.transform(pixels)

    page_ndim = next(n for n in range(len(shape) + 1) if math.prod(shape[len(shape) - n :]) == keyframe.size)
    return PagedArray(shape, series.dtype, page_ndim, decode_page)


def _validate_page(page: Any) -> None:
    """Reject a page with missing strips or strips beyond the end of the file, which tifffile would fill with zeros."""
    path, keyframe = Path(page.parent.filehandle.path), page.keyframe
    offsets, byte_counts = page.dataoffsets, page.databytecounts
    validate_file_size(path, max(offset + count for offset, count in zip(offsets, byte_counts, strict=True)))
    expected_bits = keyframe.size * int(np.min(keyframe.bitspersample))
    is_short = keyframe.compression == 1 and not keyframe.is_tiled and sum(byte_counts) * 8 < expected_bits
    if is_short or len(offsets) < math.prod(keyframe.chunked):
        raise make_corrupt_file_error(path, f"it has too little data for planes of shape {keyframe.shape}")
