"""Inputs and targets, matched by name and validated before any work."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from resmatch_jax.data.files import Source, as_list, find_images, get_stem, open_images
from resmatch_jax.data.image import Image
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.intensity import ChannelStatistics, measure_channels
from resmatch_jax.preprocessing.registration import MAX_SHIFT, register_images
from resmatch_jax.runtime.distributed import all_gather_strings, map_across_hosts, synchronize_errors
from resmatch_jax.runtime.threads import map_concurrently
from resmatch_jax.storage.paths import PathLike, as_path, get_natural_sort_key

Sources = Source | Sequence[Source]
Offset = tuple[float, float]
Split = Literal["train", "val", "test"]

OFFSET_TOLERANCE = 0.5  # target pixels: the error of one noisy pair's measured offset
_MAX_CONCURRENT_PIXELS = 2**25  # of the target planes that are registered at one time
_SPLIT_BY_DIRECTORY: dict[str, Split] = {"train": "train", "val": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class NamedImage:
    """An image, the name by which it is paired, and the split that its directory assigns, if any."""

    name: str
    image: Image
    split: Split | None


@dataclass(frozen=True)
class ImagePair:
    """An input and its target. Input pixel i is centered on target position scale·i + offset, along Y and X."""

    name: str
    split: Split | None
    input: Image
    target: Image
    scale: int
    offset: Offset
    input_statistics: list[ChannelStatistics]
    target_statistics: list[ChannelStatistics]
    plane_offsets: Sequence[Offset] = ()

    def resolve_plane_offsets(self, common_offset: Offset) -> list[Offset]:
        """Return each plane's offset, or `common_offset` where the two agree within `OFFSET_TOLERANCE`."""
        offsets = self.plane_offsets or [self.offset] * len(self.input.planes())
        return [
            common_offset if np.allclose(offset, common_offset, 0, OFFSET_TOLERANCE) else offset for offset in offsets
        ]


class _PairMeasurement(NamedTuple):
    """The last fields of `ImagePair`, which require reading the pixels."""

    scale: int
    offset: Offset
    input_statistics: list[ChannelStatistics]
    target_statistics: list[ChannelStatistics]
    plane_offsets: Sequence[Offset]


def list_named_images(sources: Sources, axes: str | None = None, pixel_size: float | None = None) -> list[NamedImage]:
    """Open the images in files, directories or arrays. A directory without images is searched recursively."""
    named_images: dict[str, NamedImage] = {}
    for name, source in _iterate_named_sources(sources):
        images = open_images(source, axes=axes, pixel_size=pixel_size)
        splits = [_SPLIT_BY_DIRECTORY[part] for part in name.lower().split("/")[:-1] if part in _SPLIT_BY_DIRECTORY]
        for number, image in enumerate(images, 1):
            label = name if len(images) == 1 else f"{name} (series {number})"
            if duplicate := named_images.get(label.casefold()):
                raise UserError(
                    f"{duplicate.image.source} and {image.source} have the same name. Rename or remove one."
                )
            named_images[label.casefold()] = NamedImage(label, image, splits[-1] if splits else None)
    if not named_images:
        raise UserError("No images were specified. Pass at least one file, directory or array.")
    return list(named_images.values())


def _iterate_named_sources(sources: Sources) -> Iterator[tuple[str, Source]]:
    """Name arrays, multiple directories and files of equal stems by their position, so that they pair in order."""
    source_list = as_list(sources)
    stem_counts: Counter[str] = Counter()
    for number, source in enumerate(source_list, 1):
        if not isinstance(source, str | os.PathLike):
            yield f"array {number}", source
            continue
        root = as_path(source)
        try:
            files = find_images(root)
        except UserError:
            files = find_images(root, recursive=True)
        for file in files:
            if file == root:
                stem_counts[name := get_stem(file)] += 1
                yield name if stem_counts[name] == 1 else f"{name} ({stem_counts[name]})", file
            else:
                prefix = [str(number)] if len(source_list) > 1 else []
                yield "/".join([*prefix, *file.relative_to(root).parts[:-1], get_stem(file)]), file


def find_data_directories(data: PathLike) -> tuple[Path | None, Path]:
    """Return `input/`, if it exists, and `target/`. Other layouts are rejected, since inputs could pass as targets."""
    inputs, targets = as_path(data) / "input", as_path(data) / "target"
    if not targets.is_dir() or (not inputs.is_dir() and any(as_path(data).glob("[Ii][Nn][Pp][Uu][Tt]*"))):
        raise UserError(
            f"{data}: --data requires a directory with target/, and input/ for real pairs. Use exactly those names, "
            "or pass your directories as --target and --input."
        )
    return inputs if inputs.is_dir() else None, targets


def _is_one_image(sources: Sources) -> bool:
    first, *others = as_list(sources)
    return not others and not (isinstance(first, str | os.PathLike) and as_path(first).is_dir())


def match_pairs(
    inputs: Sources,
    targets: Sources,
    axes: str | None = None,
    pixel_size: float | None = None,
    *,
    require_distinct: bool = False,
    max_bytes_per_host: float = math.inf,
) -> list[ImagePair]:
    """Pair images by name, and verify that they have one scale and are registered. No pixels are retained.

    Args:
        inputs: The degraded images.
        targets: The reference images.
        axes: Letters of TCZYX in stored order. They override the files'.
        pixel_size: The inputs' pixel size in µm. It overrides the files'.
        require_distinct: Whether to reject an input that equals its target.
        max_bytes_per_host: If the pairs are larger as float32, each host reads only a shard of them. With a finite
            value, every host must call this function.
    """
    images_by_name = [
        {named.name.casefold(): named for named in images}
        for images in (list_named_images(inputs, axes, pixel_size), list_named_images(targets, axes))
    ]
    if _is_one_image(inputs) and _is_one_image(targets) and len(images_by_name[0]) == len(images_by_name[1]):
        images_by_name[1] = dict(
            zip(images_by_name[0], images_by_name[1].values(), strict=True)
        )  # single files may differ in name
    unmatched_files = [
        f"{images[key].image.source} has no {missing}"
        for images, other, missing in (
            (images_by_name[0], images_by_name[1], "target"),
            (images_by_name[1], images_by_name[0], "input"),
        )
        for key in images
        if key not in other
    ]
    if unmatched_files:
        description = "; ".join(unmatched_files[:10]) + (
            f"; and {len(unmatched_files) - 10} more" if len(unmatched_files) > 10 else ""
        )
        raise UserError(f"{description}. Inputs and targets are paired by name: rename, add or remove these files.")
    keys = sorted(images_by_name[0], key=get_natural_sort_key)
    matches = [(images_by_name[0][key], images_by_name[1][key].image) for key in keys]
    measurements = _measure_pairs(matches, require_distinct, max_bytes_per_host)
    pairs = [
        ImagePair(named.name, named.split, named.image, target, *measurement)
        for (named, target), measurement in zip(matches, measurements, strict=True)
    ]
    for pair in pairs:
        if pair.scale != pairs[0].scale:
            raise UserError(
                f"{pair.target.source} is {pair.scale} times the size of its input, but {pairs[0].target.source} is "
                f"{pairs[0].scale} times. One model has one scale: keep the pairs of one."
            )
    return pairs


def _measure_pairs(
    matches: list[tuple[NamedImage, Image]], require_distinct: bool, max_bytes_per_host: float
) -> list[_PairMeasurement]:
    thread_count = max(_MAX_CONCURRENT_PIXELS // max(math.prod(target.plane_shape) for _, target in matches), 1)

    def measure_shard(shard: Sequence[tuple[NamedImage, Image]]) -> list[_PairMeasurement]:
        return map_concurrently(
            lambda match: _measure_pair(match[0].image, match[1], require_distinct), shard, thread_count
        )

    if max_bytes_per_host == math.inf:
        return measure_shard(matches)
    layout = [(named.name, named.image.shape, target.shape) for named, target in matches]
    is_sharded = 4 * sum(math.prod(shape) for _, *shapes in layout for shape in shapes) > max_bytes_per_host
    with synchronize_errors():  # a host that could not open its files takes no part in the next operation
        digest = hashlib.sha256(repr((layout, is_sharded)).encode()).hexdigest()
    if len(set(all_gather_strings(digest))) > 1:
        raise UserError(
            "The hosts differ in the names or shapes of their images, or in cache_gigabytes. "
            "Use the same command and files on every host."
        )
    return map_across_hosts(measure_shard, matches) if is_sharded else measure_shard(matches)


def _measure_pair(observed: Image, target: Image, require_distinct: bool) -> _PairMeasurement:
    (height, width), scale = observed.plane_shape, target.get_size("Y") // observed.get_size("Y")
    if not 1 <= scale <= 4 or target.plane_shape != (scale * height, scale * width):
        raise UserError(
            f"{observed.source} is {height}×{width} and its target {target.source} is "
            f"{target.get_size('Y')}×{target.get_size('X')}. A target must be exactly 1, 2, 3 or 4 times its input "
            "on both axes: crop them to match, and check that --input and --target are not swapped."
        )
    if any(observed.get_size(axis) != target.get_size(axis) for axis in "TCZ"):
        raise UserError(
            f"{observed.source} is {observed.axes} {observed.shape} and its target {target.source} is {target.axes} "
            f"{target.shape}. They need the same channels, planes and frames; --axes names the axes of both."
        )
    channels = measure_channels(observed), measure_channels(target)
    offset, plane_offsets = _measure_offsets(observed, target, channels)
    if require_distinct and scale == 1:
        _validate_distinct_images(observed, target)
    return _PairMeasurement(scale, offset, *channels, plane_offsets)


def _measure_offsets(
    observed: Image, target: Image, channels: Sequence[list[ChannelStatistics]]
) -> tuple[Offset, list[Offset]]:
    """Return the offset of the best-correlated plane, and each plane's: channels and frames may be shifted."""
    registrations = [
        register_images(
            *(
                statistics[plane.get("C", 0)].fill_invalid_pixels(image.read(**plane))
                for image, statistics in zip((observed, target), channels, strict=True)
            )
        )
        for plane in target.planes()
    ]
    best = max(registrations, key=lambda plane: plane.correlation)
    if best.correlation < best.significance_threshold:
        raise UserError(
            f"{observed.source} and {target.source} do not show the same field (their correlation is "
            f"{best.correlation:.2f}). Check for swapped names, register them to within {MAX_SHIFT} pixels, "
            "or remove the pair if it is empty."
        )
    min_correlation = max(1.5 * best.significance_threshold, best.correlation / 2)
    offsets = [plane.offset if plane.correlation > min_correlation else best.offset for plane in registrations]
    if (shift := np.abs(offsets).max() * observed.get_size("Y") / target.get_size("Y")) > MAX_SHIFT + 0.5:
        raise UserError(
            f"{observed.source} and {target.source} lie {shift:.0f} or more input pixels apart. "
            f"Register them, in every plane, to within {MAX_SHIFT} pixels."
        )
    return best.offset, offsets


def _validate_distinct_images(observed: Image, target: Image) -> None:
    """Raise `UserError` if a channel of the input equals that of the target, up to a gain and an offset.

    A model trained on such a pair learns the identity, and its σ ignores the noise.
    """
    for plane in observed.planes()[: observed.get_size("C") * observed.get_size("Z") : observed.get_size("Z")]:
        # Differences of neighbors, in which independent noise would dominate.
        steps = [np.diff(image.read(**plane).astype(float)).ravel() for image in (observed, target)]
        if all(map(np.any, steps)) and np.corrcoef(steps)[0, 1] > 0.999:
            raise UserError(
                f"{observed.source} and {target.source} are the same image, so the model would learn the "
                "identity. Pass separate acquisitions, or omit --input to simulate inputs from the targets."
            )


def compute_median_offset(pairs: Sequence[ImagePair]) -> Offset:
    """Return the median offset in target pixels, rounded to a half pixel if it is within measurement error of one."""
    median = np.median([pair.offset for pair in pairs], axis=0)
    nearest = np.round(2 * median) / 2
    y, x = np.where(abs(median - nearest) < 0.06, nearest, median.round(2)) + 0.0
    return float(y), float(x)
