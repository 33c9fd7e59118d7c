"""The return types of `restore_isotropic` and `estimate_psf`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from resmatch_jax.data.image import Image, sort_axes, transpose_axes
from resmatch_jax.isotropic.model import IsotropicModel
from resmatch_jax.isotropic.reports.preview import VolumePreview

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from resmatch_jax.isotropic.psf.analysis import ChannelPsf  # It imports the training loop, which is slow.


@dataclass(frozen=True, eq=False, repr=False)
class IsotropicResult:
    """A restored volume, with the stack's axes and intensity units. Plane k is k pixels from the first acquired plane.

    Attributes:
        image: the lazily read volume.
        std_image: the lazily read standard deviation of each voxel's error.
        model: the model that restored the stack.
        summary: the contents of isotropic.json.
        previews: one block of each channel, for the figures.
    """

    image: Image
    std_image: Image
    model: IsotropicModel
    summary: dict[str, Any]
    previews: list[VolumePreview]

    def __repr__(self) -> str:
        return f"<IsotropicResult {self.image.axes} {self.image.shape}, voxels of {self.summary['voxel_um']:.4g} µm>"

    @property
    def volume(self) -> np.ndarray:
        """The whole of `image` in memory, as float32."""
        return _read_in_stored_order(self.image)

    @property
    def std(self) -> np.ndarray:
        """The whole of `std_image` in memory, as float32."""
        return _read_in_stored_order(self.std_image)

    def figure(self, channel: int = 0) -> "Figure":
        """Plot orthogonal sections of `channel`: interpolated, restored, and the standard deviation."""
        from resmatch_jax.isotropic.reports.figures import plot_orthogonal_views

        return plot_orthogonal_views(self.previews[channel], self.summary["voxel_um"])

    def _repr_png_(self) -> bytes:
        from resmatch_jax.reporting.figures import encode_png

        return encode_png(self.figure())


def _read_in_stored_order(image: Image) -> np.ndarray:
    return transpose_axes(image.read(), sort_axes(image.axes), image.axes)


@dataclass(frozen=True, eq=False, repr=False)
class PsfResult:
    """The PSF of each channel of a stack.

    Attributes:
        channels: each channel's PSF and the estimates that cross-check it.
        pixel_um: the size of the PSF's cubic voxels, in µm.
    """

    channels: list["ChannelPsf"]
    pixel_um: float

    def __repr__(self) -> str:
        return f"<PsfResult FWHM {self.fwhm_axial_um:.3g} µm axial, {self.fwhm_lateral_um:.3g} µm lateral>"

    @property
    def psf(self) -> np.ndarray:
        """The PSF as ZYX, or as CZYX if the stack has several channels."""
        shape = np.max([channel.psf.shape for channel in self.channels], axis=0)
        psfs = [np.pad(c.psf, ((shape - c.psf.shape) // 2)[:, None]).astype(np.float32) for c in self.channels]
        return np.stack(psfs) if len(psfs) > 1 else psfs[0]

    @property
    def fwhm_axial_um(self) -> float:
        """The first channel's axial FWHM through the PSF's center."""
        return self.channels[0].summary["fwhm_axial_um"]

    @property
    def fwhm_lateral_um(self) -> float:
        """The first channel's lateral FWHM through the PSF's center."""
        return self.channels[0].summary["fwhm_lateral_um"]

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of psf.json."""
        fwhms = {"fwhm_axial_um": self.fwhm_axial_um, "fwhm_lateral_um": self.fwhm_lateral_um}
        return fwhms | {"voxel_um": self.pixel_um, "channels": [channel.summary for channel in self.channels]}

    def figure(self) -> "Figure":
        """Plot the contents of psf.png."""
        from resmatch_jax.isotropic.reports.figures import plot_psf_analysis

        return plot_psf_analysis(self.channels, self.pixel_um)

    def _repr_png_(self) -> bytes:
        from resmatch_jax.reporting.figures import encode_png

        return encode_png(self.figure())
