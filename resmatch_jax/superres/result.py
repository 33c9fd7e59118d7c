"""The in-memory result of `Model.predict`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from resmatch_jax.data.image import Image
from resmatch_jax.data.metadata import ImageMetadata

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_TOLERANCE = 0.15
_MIN_PEAK_STDS = 3
_PEAK_WINDOW_SIZE = 9  # result pixels


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The posterior of one image. Arrays are float32, in the result's units.

    Attributes:
        mean: the posterior mean, with the input's axes.
        std: the calibrated standard deviation, with the shape of `mean`.
        samples: posterior samples of shape (sample_count, *mean.shape), or None.
        axes: the axis letters of `mean`.
        voxel_size: µm by axis letter, where known.
        input: the input image.
        metadata: the input's metadata on the result's grid.
    """

    mean: np.ndarray
    std: np.ndarray
    samples: np.ndarray | None
    axes: str
    voxel_size: Mapping[str, float]
    input: Image = field(repr=False)
    metadata: ImageMetadata = field(default_factory=ImageMetadata)

    def __repr__(self) -> str:
        return f"<Result {self.axes} {self.mean.shape}, {0 if self.samples is None else len(self.samples)} samples>"

    def too_uncertain(self, max_std: float | None = None, *, tolerance: float | None = None) -> np.ndarray:
        """Mark the pixels whose uncertainty exceeds a threshold.

        By default, a pixel is marked if the brightest pixel near it is less than 3σ above the background, and the
        half-width of its 95% interval exceeds 15% of its frame's intensity range. So neither a bright structure nor
        a well-determined background is marked.

        Args:
            max_std: a threshold on `std`, in the result's units, to use instead.
            tolerance: a threshold on the half-width of the 95% interval, as a fraction of the channel's intensity
                range, to use instead.

        Returns:
            A boolean mask with the shape of `mean`.
        """
        from scipy import ndimage  # slow to import

        if max_std is not None:
            return self.std > max_std
        if tolerance is not None:
            low, high = self._compute_intensity_range("TZYX")
            return 1.96 * self.std > tolerance * (high - low)
        low, high = self._compute_intensity_range("ZYX")
        peak = ndimage.maximum_filter(self.mean, [_PEAK_WINDOW_SIZE if axis in "YX" else 1 for axis in self.axes])
        return (1.96 * self.std > _DEFAULT_TOLERANCE * (high - low)) & (peak - low < _MIN_PEAK_STDS * self.std)

    def _compute_intensity_range(self, reduced_axes: str) -> np.ndarray:
        """Return the 0.1st and 99.9th percentiles of the mean over `reduced_axes`, without padding, whose σ is 0."""
        indices = tuple(index for index, axis in enumerate(self.axes) if axis in reduced_axes)
        valid_mean = np.where((self.std > 0) | ~self.std.any(indices, keepdims=True), self.mean, np.nan)
        return np.nanpercentile(valid_mean, [0.1, 99.9], axis=indices, keepdims=True)

    def figure(self, mask: np.ndarray | None = None, **plane: int) -> "Figure":
        """Plot the input, the mean, the standard deviation and one sample of a plane.

        Args:
            mask: pixels to highlight on the mean, as a boolean array with the shape of `mean`.
            **plane: the plane's index, as in `figure(C=1, Z=4)`. The default is the middle of Z and 0 on other axes.

        Returns:
            A matplotlib figure.
        """
        from resmatch_jax.reporting.figures import Panel, plot_image_grid

        index = {axis: self.input.get_size(axis) // 2 if axis == "Z" else 0 for axis in "TCZ"} | plane

        def read_plane(array: np.ndarray) -> np.ndarray:
            return Image(array, self.axes).read(**index)

        mean = read_plane(self.mean)
        panels = [
            Panel("input", self.input.read(**index)),
            Panel("posterior mean", mean, overlay_mask=None if mask is None else read_plane(mask)),
            Panel("standard deviation", read_plane(self.std), is_heatmap=True),
        ]
        if self.samples is not None:
            panels.append(Panel("one sample", read_plane(self.samples[0]), range_reference=mean))
        return plot_image_grid(panels, detail_source=mean, pixel_size=self.voxel_size.get("X"))

    def _repr_png_(self) -> bytes:
        from resmatch_jax.reporting.figures import encode_png

        return encode_png(self.figure())
