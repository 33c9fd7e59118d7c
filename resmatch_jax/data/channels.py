"""Selection of an image's channels by index or by name."""

from collections.abc import Sequence
from dataclasses import replace

from resmatch_jax.data.arrays import ArrayView, StackedArray
from resmatch_jax.data.image import Image
from resmatch_jax.errors import UserError

ChannelSelection = int | str | Sequence[int | str] | None


def resolve_channel_indices(image: Image, selection: ChannelSelection) -> list[int]:
    """Convert a channel selection to indices.

    Args:
        image: the image whose channels are selected.
        selection: indices from 0, or case-insensitive channel names. None selects every channel.

    Returns:
        The distinct indices, in the order of `selection`.

    Raises:
        UserError: if the image lacks a selected channel.
    """
    channel_count = image.get_size("C")
    if selection is None:
        return list(range(channel_count))
    names = {channel.name: index for index, channel in enumerate(image.metadata.channels) if channel.name}
    # Indices take precedence over names that are numbers.
    indices = {name.casefold(): index for name, index in names.items()} | {str(i): i for i in range(channel_count)}
    items = selection if isinstance(selection, Sequence) and not isinstance(selection, str) else [selection]
    keys = [str(item).casefold() for item in items]
    if not keys or not indices.keys() >= set(keys):
        raise UserError(
            f"{image.source} has axes {image.axes} and {channel_count} channel(s), which does not match --channel "
            f"{' '.join(map(str, items))}. Pass indices from 0 to {channel_count - 1}"
            + (f", or names: {', '.join(names)}." if names else ", or pass --axes if the axes are mislabeled.")
        )
    return list(dict.fromkeys(indices[key] for key in keys))


def select_channels(image: Image, indices: Sequence[int]) -> Image:
    """Return a lazy view of `image` with the same axes and only the channels at `indices`."""
    if list(indices) == list(range(image.get_size("C"))):
        return image
    axis = image.axes.index("C")
    channel_shape = image.shape[:axis] + image.shape[axis + 1 :]
    data = StackedArray([ArrayView(image.data, channel_shape, {axis: index}) for index in indices], axis)
    channels = tuple(image.metadata.channels[index] for index in indices) if image.metadata.channels else ()
    return replace(image, data=data, metadata=replace(image.metadata, channels=channels))
