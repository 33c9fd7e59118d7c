"""Assembly of one stack from files that each contain a single plane."""

import collections
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from resmatch_jax.data.arrays import StackedArray
from resmatch_jax.data.image import ArrayLike
from resmatch_jax.data.metadata import ChannelDisplay
from resmatch_jax.data.readers.series import Series
from resmatch_jax.errors import UserError, format_list

_AXIS_BY_LABEL = {
    **dict.fromkeys(["t", "tp", "time", "frame"], "T"),
    **dict.fromkeys(["z", "slice", "plane"], "Z"),
    **dict.fromkeys(["c", "ch", "chan", "channel", "w"], "C"),
}
_NUMBER = re.compile(r"([^\W\d_]*)[_\- ]?(\d+)")  # with the letters that precede it


class _VaryingNumber(NamedTuple):
    """A number that differs between the file names, such as the 03 of "z03", with its value in each file."""

    label: str
    values: list[int]

    @property
    def axis(self) -> str | None:
        return _AXIS_BY_LABEL.get(self.label.lower())

    @property
    def is_repeating(self) -> bool:
        return len(set(self.values)) < len(self.values)


def assemble_slices(directory: Path, slices: Mapping[Path, Series]) -> Series:
    """Stack single-plane images along the axes that their file names indicate.

    Args:
        directory: the directory of the files, for error messages.
        slices: the image in each file, in natural order.

    Returns:
        The stack. If one number varies between the names, its axes are Z followed by those of a slice. Names such as
        "cell_t1_z03_ch0" give the axes TZCYX.

    Raises:
        UserError: if the slices differ in shape, or their names do not identify one stack.
    """
    first = next(iter(slices.values()))
    names_by_layout = {f"{series.axes} {series.data.shape}": path.name for path, series in slices.items()}
    if len(names_by_layout) > 1 or first.axes.replace("C", "") != "YX":
        raise UserError(
            f"{directory} contains {len(slices)} images that are not 2D slices of one size: "
            f"{format_list([f'{name} is {layout}' for layout, name in names_by_layout.items()])}. "
            "Pass one stack, or keep only the slices of one stack in the directory."
        )
    indices = _parse_indices(directory, [path.stem for path in slices], "C" in first.axes)
    ordered = [series for _, series in sorted(zip(zip(*indices.values(), strict=True), slices.values(), strict=True))]
    sizes = {axis: len(set(values)) for axis, values in indices.items()}
    arrays: list[ArrayLike] = [series.data for series in ordered]
    for size in reversed(sizes.values()):
        arrays = [StackedArray(arrays[start : start + size]) for start in range(0, len(arrays), size)]
    metadata = ordered[0].metadata
    if "C" in sizes:
        channels = [(series.metadata.channels or [ChannelDisplay()])[0] for series in ordered[: sizes["C"]]]
        metadata = replace(metadata, channels=tuple(channels))
    return Series(arrays[0], "".join(sizes) + first.axes, metadata)


def _parse_indices(directory: Path, stems: Sequence[str], has_channels: bool) -> dict[str, list[int]]:
    """Return the index of each file along each axis, with the axes in TZC order."""
    remedy = "Number planes, channels and frames as in cell_z03_ch1_t0.tif, or keep one z stack in the directory."
    patterns = collections.Counter(re.sub(r"\d+", "#", stem) for stem in stems)
    if len(sequences := [pattern for pattern, count in patterns.items() if count > 1]) > 1:
        raise UserError(f"{directory} contains several numbered sequences: {format_list(sequences)}. {remedy}")
    numbers = _find_varying_numbers(stems) if len(patterns) == 1 else []
    # A number that never repeats, such as a timestamp, adds no axis.
    repeating = [number for number in numbers if number.is_repeating]
    if len(repeating) < 2 and not any(number.axis in ("C", "T") for number in repeating):
        return {"Z": list(range(len(stems)))}
    indices = {number.axis or "Z": number.values for number in repeating}
    is_grid = math.prod(len(set(values)) for values in indices.values()) == len(stems)
    is_unique = len(set(zip(*indices.values(), strict=True))) == len(stems)
    if len(indices) < len(repeating) or not is_grid or not is_unique or (has_channels and "C" in indices):
        ranges = [f"{label or 'an unlabeled number'} from {min(values)} to {max(values)}" for label, values in numbers]
        raise UserError(
            f"{directory}: {len(numbers)} numbers vary between the file names ({', '.join(ranges)}), and they do not "
            f"identify a complete stack. Add any missing files. {remedy}"
        )
    return {axis: indices[axis] for axis in "TZC" if axis in indices}


def _find_varying_numbers(stems: Sequence[str]) -> list[_VaryingNumber]:
    columns = zip(*map(_NUMBER.findall, stems), strict=True)
    numbers = [_VaryingNumber(column[0][0], [int(digits) for _, digits in column]) for column in columns]
    return [number for number in numbers if len(set(number.values)) > 1]
