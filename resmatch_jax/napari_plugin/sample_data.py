"""The image under File > Open Sample."""

from typing import Any

import resmatch_jax


def simulate_cell() -> list[tuple[Any, dict[str, Any], str]]:
    """Return the input of `example_pair` as napari's layer data."""
    image, _ = resmatch_jax.example_pair()
    scale = [image.voxel_size[axis] for axis in "YX"]
    return [(image.read(), {"name": "cell", "scale": scale, "units": ["um", "um"]}, "image")]
