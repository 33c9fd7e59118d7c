"""The settings of super-resolution. Nothing here imports JAX. `docs/configuration.md` describes each setting."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from resmatch_jax.training.config import Fraction, Seed, TrainingConfig

MAX_SAMPLES = 10_000
MAX_STEPS = 1_000

Precision = Literal["auto", "float32", "bfloat16"]
StepCount = Annotated[int, Meta(ge=1, le=MAX_STEPS)]
Width = Annotated[int, Meta(ge=4, le=2048)]
Amount = Annotated[float, Meta(ge=0, le=1e7)]
Length = Annotated[float, Meta(gt=0, le=20)]  # in µm: the bound catches a value typed in nm
PhotonCount = Annotated[float, Meta(gt=0, le=1e6)]
Zoom = Annotated[float, Meta(ge=0.25, le=4)]
OpenFraction = Annotated[float, Meta(ge=0, lt=1)]
# A setting of these types is one number, or the evenly spaced quantiles of a distribution: [low, high] is uniform.
LengthDistribution = Length | Annotated[tuple[Length, ...], Meta(min_length=1)]
PhotonDistribution = PhotonCount | Annotated[tuple[PhotonCount, ...], Meta(min_length=1)]
AmountDistribution = Amount | Annotated[tuple[Amount, ...], Meta(min_length=1)]
ZoomDistribution = Zoom | Annotated[tuple[Zoom, ...], Meta(min_length=1)]
FractionDistribution = Fraction | Annotated[tuple[Fraction, ...], Meta(min_length=1)]
OpenFractionDistribution = OpenFraction | Annotated[tuple[OpenFraction, ...], Meta(min_length=1)]


def get_quantiles(setting: float | tuple[float, ...]) -> tuple[float, ...]:
    """Return the quantiles of a distribution setting; a constant has one."""
    return setting if isinstance(setting, tuple) else (setting,)


@dataclass(frozen=True)
class NetworkConfig:
    """The method and its sizes. `widths` and `blocks` default to the network's own."""

    name: str = "fast"
    sampling_steps: StepCount = 4
    widths: Annotated[tuple[Width, ...], Meta(min_length=1, max_length=5)] | None = None
    blocks: Annotated[int, Meta(ge=1, le=32)] | None = None
    flow_width: Width = 48
    revision: Literal[1, 2, 3] = 3  # of the architecture of `fast`; a resumed or fine-tuned model keeps its own


@dataclass(frozen=True)
class SimulationConfig:
    """The microscope that simulates inputs where there are only targets. Lengths are in µm."""

    scale: Annotated[int, Meta(ge=1, le=4)] = 2
    psf_fwhm: LengthDistribution = 0.194
    haze: FractionDistribution = 0.42  # the fraction of the light that defocus spreads further
    haze_width: LengthDistribution = 0.9
    photons: PhotonDistribution = 10.0  # an image's mean, per input pixel
    read_noise: AmountDistribution = 1.5  # in photons
    stripes: AmountDistribution = 0.0  # row and column offsets, relative to the read noise
    crosstalk: FractionDistribution = 0.0  # how far the noise is smoothed towards the mean of neighboring pixels
    background: AmountDistribution = 0.0  # defocused light that the target lacks, relative to the specimen's
    psf_fwhm_pixels: AmountDistribution = 0.0  # if positive, the pixel size is psf_fwhm / psf_fwhm_pixels
    confocality: FractionDistribution = 0.0  # 0 for an Airy pattern, 1 for a Gaussian PSF
    psf_ellipticity: FractionDistribution = 0.0  # the ratio of the PSF's axes, minus 1
    noise_blur: AmountDistribution = 0.0  # passes of a [1, 2, 1] filter over the noise, at most 2
    quantization: AmountDistribution = 0.0  # the converter's step, relative to the noise at the mean intensity
    clipped_fraction: OpenFractionDistribution = 0.0  # of the dark pixels, which the black level clips
    # For training only:
    diffuse: AmountDistribution = 0.0  # smooth light that is added to the target too, relative to the specimen's
    input_pixel_size: LengthDistribution | None = None  # the targets are resampled to suit it
    baseline: AmountDistribution = 0.0  # uniform light that is added to the target too, relative to its mean
    target_psf_ratio: Fraction = 0.0  # if positive, the target keeps the haze and is blurred by a PSF this much as wide
    target_zoom: ZoomDistribution = 1.0  # the step between a crop's pixels in the target, without input_pixel_size
    defect_probability: Annotated[float, Meta(ge=0, le=0.5)] = 0.0  # of an aggregate, padding or saturation in a crop
    psf_known_probability: Fraction = 0.0  # that the PSF's width is a network input
    procedural_fraction: OpenFraction = 0.0  # of the crops, which come from procedural specimens
    procedural_count: Annotated[int, Meta(ge=1, le=10_000)] = 800


@dataclass(frozen=True)
class DataConfig:
    """Crops, their cache and the validation split."""

    patch: Annotated[int, Meta(ge=16, le=2048)] | None = None  # in input pixels; by default the network's own
    augment: bool = True
    validation_share: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    calibration_crops: Annotated[int, Meta(ge=0, le=1024)] | None = None  # by default the network's own; 0 for none
    cache_gigabytes: Annotated[float, Meta(ge=0, le=1e6)] | None = None  # of pairs, per host; by default the backend's


@dataclass(frozen=True)
class Config:
    """All settings of a training run."""

    network: NetworkConfig = field(default_factory=NetworkConfig)
    data: DataConfig = field(default_factory=DataConfig)
    simulation: SimulationConfig = field(default_factory=SimulationConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    precision: Precision = "auto"
    sampler_fraction: Fraction = 0.2  # the last fraction of the budget, in which `fast` trains or distills its sampler


@dataclass(frozen=True)
class PredictOptions:
    """The options of `predict`."""

    samples: Annotated[int, Meta(ge=0, le=MAX_SAMPLES)] = 0
    steps: StepCount | None = None
    seed: Seed = 0
    tile: Annotated[int, Meta(ge=1, le=8192)] | None = None  # in input pixels, without the halo
    moment_samples: Annotated[int, Meta(ge=2, le=MAX_SAMPLES)] = 50  # `paper`'s sample count for the mean and σ
    calibrated: bool = True
    allow_mismatch: bool = False
    precision: Precision = "auto"
    psf_fwhm: Annotated[float, Meta(gt=0, le=1e4)] | None = None  # in µm
