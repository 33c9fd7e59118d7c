"""The settings of the 3D workflow. The defaults are this project's pipeline; the `microfm` preset is the paper's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Annotated, Any, Literal

from msgspec import Meta

from resmatch_jax.config import PRESETS_DIRECTORY, apply_overrides, load_config
from resmatch_jax.training.config import Fraction, PositiveFloat, PositiveInt, TrainingConfig

PatchSize = Annotated[int, Meta(ge=16, le=1024, multiple_of=8)]
LayerWidth = Annotated[int, Meta(ge=4, le=1024, multiple_of=4)]


@dataclass(frozen=True)
class PsfConfig:
    """Blind estimation of the PSF.

    Attributes:
        estimator: whether the power spectrum or SFE-Net sets the axial FWHM.
        kernels: "gaussian" restricts the PSF to a Gaussian.
        sfe_steps: the number of SFE-Net's training steps.
        last_mode: SFE-Net is trained on the Zernike modes from Wyant index 4 to this.
    """

    estimator: Literal["spectrum", "sfe"] = "spectrum"
    kernels: Literal["physical", "gaussian"] = "physical"
    sfe_steps: PositiveInt = 600
    last_mode: Annotated[int, Meta(ge=4, le=48)] = 25


@dataclass(frozen=True)
class PriorConfig:
    """The volume prior, which is the network's main input.

    Attributes:
        kind: Richardson–Lucy on a voxel grid, an implicit neural field, or cubic interpolation.
        slices: the number of neighboring sections of the prior that the network receives.
        merged: whether the network receives only their Gaussian-weighted mean.
        most_iterations: the maximum number of Richardson–Lucy iterations. A noisy stack gets fewer.
        field_steps: the number of training steps of each implicit field.
        field_width: the width of the implicit field's layers.
    """

    kind: Literal["grid", "implicit", "none"] = "grid"
    slices: Annotated[int, Meta(ge=0, le=16, multiple_of=2)] = 6
    merged: bool = False
    most_iterations: Annotated[int, Meta(ge=1, le=10_000)] = 48
    field_steps: PositiveInt = 2000
    field_width: LayerWidth = 64


@dataclass(frozen=True)
class PairsConfig:
    """The self-supervised training pairs.

    Attributes:
        source: "reimaged" rotates the deconvolved stack and images it through the whole PSF. "slices" blurs the
            acquired lateral slices with 2D kernels of the residual axial blur.
        megavoxels: the total size of the training volumes.
        held_out: the fraction of the rows that is reserved for calibration and scoring.
        patch: the size of a training patch along the degraded axis and across it, in pixels.
    """

    source: Literal["reimaged", "slices"] = "reimaged"
    megavoxels: PositiveFloat = 24.0
    held_out: Annotated[float, Meta(gt=0, le=0.5)] = 0.12
    patch: tuple[PatchSize, PatchSize] = (48, 32)


@dataclass(frozen=True)
class FlowConfig:
    """The objective and the sampler of the section network.

    Attributes:
        objective: squared error in one step, or consistency flow matching.
        start: whether x0 is (1 - β)·observation + β·prior, or Gaussian noise.
        prior_weight: β.
        euler_steps: the number of steps of the consistency flow.
        segments: the number of time intervals on which the consistency flow is straight.
        delta: the time between the two points that the consistency loss compares.
        velocity_weight: the weight of the velocity term of that loss.
        boundary: the time from which its target is the true end of the segment.
        conserve_light: whether to rescale the result locally to the intensity of a grid prior.
    """

    objective: Literal["regression", "consistency"] = "regression"
    start: Literal["anchored", "noise"] = "anchored"
    prior_weight: Fraction = 1.0
    euler_steps: Annotated[int, Meta(ge=1, le=64)] = 2
    segments: Annotated[int, Meta(ge=1, le=64)] = 2
    delta: Annotated[float, Meta(gt=0, lt=0.5)] = 0.05
    velocity_weight: Fraction = 1e-3
    boundary: Fraction = 0.9
    conserve_light: bool = True


@dataclass(frozen=True)
class SectionNetworkConfig:
    """The section network.

    Attributes:
        architecture: a small U-Net with a finite receptive field, or NCSN++.
        widths: the number of channels at each resolution.
    """

    architecture: Literal["local", "ncsn"] = "local"
    widths: Annotated[tuple[LayerWidth, ...], Meta(min_length=1, max_length=4)] = (32, 64)


@dataclass(frozen=True)
class IsotropicConfig:
    """The settings of `psf` and `isotropic`.

    `training.minutes` is the time budget of the whole command, and is ignored if `training.steps` is set.
    `block_megavoxels` is the size of the blocks that are restored one at a time, and determines the peak memory.
    """

    psf: PsfConfig = field(default_factory=PsfConfig)
    prior: PriorConfig = field(default_factory=PriorConfig)
    pairs: PairsConfig = field(default_factory=PairsConfig)
    flow: FlowConfig = field(default_factory=FlowConfig)
    network: SectionNetworkConfig = field(default_factory=SectionNetworkConfig)
    training: TrainingConfig = field(default_factory=lambda: TrainingConfig(minutes=5.0, batch_size=16))
    block_megavoxels: PositiveFloat = 32.0


ConfigSource = IsotropicConfig | str | PathLike[str] | None


def resolve_config(config: ConfigSource, overrides: Mapping[str, Any]) -> IsotropicConfig:
    """Return `config`, which may name a preset or a YAML file, with the `overrides` that are not None applied."""
    if not isinstance(config, IsotropicConfig):
        config = (
            load_config(IsotropicConfig(), config, PRESETS_DIRECTORY / "isotropic") if config else IsotropicConfig()
        )
    return apply_overrides(config, {name: value for name, value in overrides.items() if value is not None})
