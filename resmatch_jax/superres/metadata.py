"""The contents of a super-resolution model's `model.json`."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta

from resmatch_jax.inference.calibration import Calibration
from resmatch_jax.preprocessing.intensity import ChannelStatistics, Normalization
from resmatch_jax.superres.config import NetworkConfig

MODEL_KIND = "superres"


@dataclass(frozen=True)
class FixedNormalization:
    """The units of the pairs that a model was trained on, and the ranges of the inputs' statistics."""

    input: Normalization
    target: Normalization
    input_means: tuple[float, float]
    input_stds: tuple[float, float]


@dataclass(frozen=True)
class ModelMetadata:
    """Everything about a super-resolution model except its weights.

    Attributes:
        network: The method and its sizes.
        scale: The ratio of the result's size to the input's.
        offset: Input pixel i is centered on result pixel scale·i + offset, along Y and X.
        units: The units of the training pairs. Without them, a result has its input's units.
        pixel_sizes: The range of the training inputs' pixel sizes in µm, or None for any.
        calibration: The correction of σ, in standardized units.
        psf_fwhm_range: The range of PSF widths, in input pixels, of a model that accepts `psf_fwhm`.
        is_imported: Whether the weights are the authors', which expect their tiling at the image's edges.
        std_floor: The fraction of the input's local standard deviation that `fast` adds to σ. It allows for errors that
            simulated inputs lack, such as uneven illumination, and does not change the samples.
    """

    network: NetworkConfig
    scale: Annotated[int, Meta(ge=1, le=4)]
    offset: tuple[float, float] = (0.0, 0.0)
    units: FixedNormalization | None = None
    pixel_sizes: tuple[float, float] | None = None
    calibration: Calibration | None = None
    psf_fwhm_range: tuple[float, float] | None = None
    is_imported: bool = False
    std_floor: Annotated[float, Meta(ge=0, le=1)] = 0.0

    def get_normalizations(self, channel: ChannelStatistics) -> tuple[Normalization, Normalization]:
        """Return the normalization of this channel's input, and that of its result."""
        return (self.units.input, self.units.target) if self.units else (channel.normalization, channel.normalization)

    def encode_for_fingerprint(self) -> bytes:
        """Serialize the fields of format version 2, so that migration does not change a fingerprint."""
        fields = dataclasses.asdict(self)
        del fields["network"]["revision"], fields["psf_fwhm_range"], fields["is_imported"], fields["std_floor"]
        return msgspec.json.encode(fields)
