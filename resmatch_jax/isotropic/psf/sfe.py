"""SFE-Net on one stack: trained on its lateral slices under random physical blurs, then applied to its axial sections.

The lateral slices are already blurred, so the kernels are the residual axial blur and not the microscope's whole PSF.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree
from scipy import optimize, signal

from resmatch_jax.errors import UserError
from resmatch_jax.isotropic.config import IsotropicConfig, PsfConfig
from resmatch_jax.isotropic.psf.spectral_fit import SpectralFit, make_family_psf
from resmatch_jax.isotropic.stack.noise_model import Camera
from resmatch_jax.networks.sfe_net import SFENet, compute_kernel_loss
from resmatch_jax.optics.formation import sample_along_axis
from resmatch_jax.optics.forward_operator import compute_plane_depths, count_isotropic_planes, interpolate_planes
from resmatch_jax.optics.kernels import build_pooling_matrix, compute_residual_kernel, rescale_kernel
from resmatch_jax.optics.pupil import Microscope, Modality, make_psf_with_fwhm, sample_aberrations
from resmatch_jax.runtime.device_map import DeviceMap
from resmatch_jax.runtime.sharding import get_local_batch_indices
from resmatch_jax.training.config import TrainingConfig
from resmatch_jax.training.loop import Task, fit
from resmatch_jax.training.step import create_params

KERNEL_SIZE = 21
_TRAINING_MODALITIES: tuple[Modality, ...] = ("widefield", "confocal", "two_photon")
_TRAINING_FWHM_RANGE = (0.45, 1.8)  # relative to the axial FWHM of the spectral fit
_TRAINING_KERNEL_COUNT = 72
_BATCH_SIZE = 16
_MAX_SECTION_COUNT = 96


class SfeModel(NamedTuple):
    """SFE-Net as it was trained on one stack. It is a pytree.

    Attributes:
        params: the network's weights.
        row_matrix: resamples a patch's planes to the network's square pixels.
        column_matrix: resamples its columns.
    """

    params: PyTree
    row_matrix: Float[np.ndarray, "h planes"]
    column_matrix: Float[np.ndarray, "w pixels"]

    @property
    def patch_shape(self) -> tuple[int, int]:
        """The numbers of planes and of pixels in a patch of an axial section."""
        return self.row_matrix.shape[1], self.column_matrix.shape[1]


jax.export.register_namedtuple_serialization(SfeModel, serialized_name="resmatch_jax.SfeModel")


def predict_blur_kernel(model: SfeModel, patch: Float[ArrayLike, "planes pixels"]) -> Float[Array, "21 21"]:
    """Predict the residual axial blur of a patch. The function is pure, so it works under JAX's transformations.

    Args:
        model: `estimate_psf(stack).channels[c].section_kernels.model`.
        patch: a region of an XZ or YZ section of that stack, of shape `model.patch_shape`, in the file's units. Use
            `jax.vmap` for a batch.

    Returns:
        A ZX kernel with a sum of 1, whose pixels measure `section_kernels.pitch` pixels of the stack.
    """
    patch = jnp.asarray(patch, jnp.float32)
    if patch.shape != model.patch_shape:
        raise UserError(f"patch must have shape {model.patch_shape}, got {patch.shape}. Use jax.vmap for a batch.")
    resampled = jnp.einsum("hp,px,wx->hw", model.row_matrix, patch, model.column_matrix, precision="highest")
    return jnp.asarray(SFENet(KERNEL_SIZE).apply(model.params, resampled[None]))[0]


@dataclass(frozen=True)
class SectionKernels:
    """SFE-Net's ZX kernels, for the sections that have structure.

    Attributes:
        xz: one kernel per XZ section.
        yz: one kernel per YZ section.
        pitch: the size of the kernels' pixels, in pixels of the stack.
        by_depth: the mean kernel of the patches that are centered at each depth, in pixels.
        model: the network that predicted them.
    """

    xz: Float[np.ndarray, "sections 21 21"]
    yz: Float[np.ndarray, "sections 21 21"]
    pitch: float
    by_depth: dict[float, np.ndarray]
    model: SfeModel

    @property
    def all_kernels(self) -> np.ndarray:
        """The XZ kernels followed by the YZ kernels, of shape (sections, 21, 21)."""
        return np.concatenate([self.xz, self.yz])

    def resample_to_stack_pixels(self) -> Float[np.ndarray, "sections z x"]:
        """Return `all_kernels` on the stack's lateral pixel size."""
        size = 2 * math.ceil(KERNEL_SIZE * self.pitch / 2) + 1
        return np.stack([rescale_kernel(kernel, 1 / self.pitch, (size, size)) for kernel in self.all_kernels])


@dataclass(frozen=True)
class _PatchResampler:
    """The geometry of a patch of the stack, and its resampling to SFE-Net's square pixels."""

    z_ratio: float
    depths: np.ndarray
    row_matrix: Float[np.ndarray, "h planes"]
    column_matrix: Float[np.ndarray, "w pixels"]

    @classmethod
    def from_block_shape(cls, block_shape: tuple[int, ...], z_ratio: float, pitch: float) -> Self:
        width = min(*block_shape[1:], math.ceil(64 * pitch))
        depths = compute_plane_depths(min(count_isotropic_planes(block_shape[0], z_ratio), width), z_ratio)
        height = count_isotropic_planes(len(depths), z_ratio)
        rows, columns = (build_pooling_matrix(n, max(int(n / pitch) // 4 * 4, 8), pitch) for n in (height, width))
        return cls(z_ratio, depths, rows @ interpolate_planes(np.eye(len(depths), dtype="f4"), depths, height), columns)

    def resample_patches(self, patches: Array | np.ndarray) -> Array | np.ndarray:
        return self.row_matrix @ patches @ self.column_matrix.T


def choose_kernel_pitch(axial_fwhm: float) -> float:
    """Return the kernel's pixel size, in pixels of the stack: at least 1, and such that the kernel spans 4 FWHMs."""
    return max(1.0, 4 * axial_fwhm / KERNEL_SIZE)


def estimate_section_kernels(
    blocks: list[Float[np.ndarray, "z y x"]],
    z_ratio: float,
    camera: Camera,
    spectral_fit: SpectralFit,
    config: IsotropicConfig,
    run_directory: Path,
) -> SectionKernels:
    """Train SFE-Net on the lateral slices of `blocks`, and apply it to their axial sections.

    Args:
        blocks: normalized blocks of one shape. `by_depth` is measured on the first.
        z_ratio: the plane spacing, in pixels.
        camera: the noise of `blocks`.
        spectral_fit: sets the kernels' pixel size and the range of the training PSFs.
        config: the workflow's settings.
        run_directory: where the checkpoints are stored.

    Returns:
        The kernels by section and by depth.
    """
    pitch = choose_kernel_pitch(spectral_fit.axial_fwhm)
    resampler = _PatchResampler.from_block_shape(blocks[0].shape, z_ratio, pitch)
    params = _train_network(np.concatenate(blocks), camera, resampler, spectral_fit, config, run_directory)
    model = SfeModel(params, resampler.row_matrix, resampler.column_matrix)
    predict = DeviceMap(predict_blur_kernel, model, batch_size=16)

    plane_count, width = model.patch_shape
    labeled_patches = []
    for block_index, block in enumerate(blocks):
        for orientation, sections in enumerate((block.swapaxes(0, 1), block.transpose(2, 0, 1))):
            stride = math.ceil(len(sections) * len(blocks) / _MAX_SECTION_COUNT)
            for z in _get_patch_starts(len(block), plane_count):
                for x in _get_patch_starts(sections.shape[2], width):
                    patches = sections[::stride, z : z + plane_count, x : x + width]
                    labeled_patches += [
                        ((orientation, block_index, index, z, float(resampler.resample_patches(patch).var())), patch)
                        for index, patch in enumerate(patches)
                    ]
    labels, kernels = map(np.array, zip(*predict(labeled_patches), strict=True))
    orientations, block_indices, _, first_planes, variances = labels.T
    weights = variances + 1e-12  # A patch of background carries no information on the blur.

    def average_kernels(mask: np.ndarray) -> np.ndarray:
        return np.average(kernels[mask], axis=0, weights=weights[mask])

    def average_by_section(orientation: int) -> np.ndarray:
        section_labels = np.unique(labels[orientations == orientation, :3], axis=0)
        masks = [np.all(labels[:, :3] == label, axis=1) for label in section_labels]
        max_weight = max(weights[mask].sum() for mask in masks)
        return np.stack([average_kernels(mask) for mask in masks if weights[mask].sum() >= 0.05 * max_weight])

    by_depth = {
        (z + (plane_count - 1) / 2) * z_ratio: average_kernels((block_indices == 0) & (first_planes == z))
        for z in np.unique(first_planes)
    }
    return SectionKernels(average_by_section(0), average_by_section(1), pitch, by_depth, model)


def compute_section_kernel(psf: Float[np.ndarray, "z y x"], pitch: float) -> Float[np.ndarray, "21 21"]:
    """Return the kernel that SFE-Net should predict for `psf`, on pixels of `pitch` voxels."""
    return rescale_kernel(compute_residual_kernel(psf).sum(axis=1), pitch, (KERNEL_SIZE, KERNEL_SIZE))


def fit_axial_fwhm(kernel: Float[np.ndarray, "21 21"], pitch: float, spectral_fit: SpectralFit) -> float:
    """Return the axial FWHM, in pixels, at which the PSF of `spectral_fit` has the section kernel nearest `kernel`."""

    def compute_cosine_distance(axial_fwhm: float) -> float:
        psf = make_family_psf(spectral_fit.family, axial_fwhm, spectral_fit.lateral_fwhm)
        # Only the on-axis profile is compared, because haze and lateral spread depend mostly on the family.
        expected, actual = (
            section[:, KERNEL_SIZE // 2 - 1 : KERNEL_SIZE // 2 + 2].sum(axis=1)
            for section in (compute_section_kernel(psf, pitch), kernel)
        )
        return float(1 - expected @ actual / np.linalg.norm(expected) / np.linalg.norm(actual))

    fwhm = spectral_fit.axial_fwhm
    bounds, options = (0.3 * fwhm, 2.2 * fwhm), {"xatol": 0.01 * fwhm}
    return float(optimize.minimize_scalar(compute_cosine_distance, bounds=bounds, options=options).x)


def _get_patch_starts(size: int, length: int) -> list[int]:
    return np.unique(np.linspace(0, size - length, math.ceil(2 * (size - length) / length) + 1).astype(int)).tolist()


def _sample_kernels(rng: np.random.Generator, spectral_fit: SpectralFit, config: PsfConfig, size: int) -> np.ndarray:
    psf_shape = (size, min(size, 2 * math.ceil(5 * spectral_fit.lateral_fwhm) + 1))
    kernels = []
    for _ in range(min(_TRAINING_KERNEL_COUNT, config.sfe_steps)):
        aberrations = sample_aberrations(rng, rng.uniform(0, 0.06), config.last_mode)
        microscope = Microscope(_TRAINING_MODALITIES[rng.integers(3)], aberrations=aberrations)
        axial_fwhm = spectral_fit.axial_fwhm * np.exp(rng.uniform(*np.log(_TRAINING_FWHM_RANGE)))
        psf = make_psf_with_fwhm(microscope, axial_fwhm, spectral_fit.lateral_fwhm, psf_shape)
        kernels.append(rescale_kernel(compute_residual_kernel(psf).sum(axis=1), 1.0, (size, size)))
    return np.stack(kernels).astype(np.float32)


def _train_network(
    slices: Float[np.ndarray, "n y x"],
    camera: Camera,
    resampler: _PatchResampler,
    spectral_fit: SpectralFit,
    config: IsotropicConfig,
    run_directory: Path,
) -> PyTree:
    seed, pitch = config.training.seed, choose_kernel_pitch(spectral_fit.axial_fwhm)
    radius = math.ceil(KERNEL_SIZE * pitch / 2)
    kernels = _sample_kernels(np.random.default_rng(seed), spectral_fit, config.psf, 2 * radius + 1)
    pooling_matrix = build_pooling_matrix(2 * radius + 1, KERNEL_SIZE, pitch)
    slice_variances = slices.var(axis=(1, 2), dtype=float) + 1e-12
    height, width = math.ceil(resampler.depths[-1]) + 1, resampler.column_matrix.shape[1]
    network = SFENet(KERNEL_SIZE)

    def sample_example(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        image = np.rot90(slices[rng.choice(len(slices), p=slice_variances / slice_variances.sum())], rng.integers(4))
        padded = np.pad(image, radius + 1, "reflect")
        y, x = (rng.integers(size + 3 - length) for size, length in zip(image.shape, (height, width), strict=True))
        kernel = kernels[rng.integers(len(kernels)), :: rng.choice([1, -1]), :: rng.choice([1, -1])]
        blurred = signal.fftconvolve(padded[y : y + height + 2 * radius, x : x + width + 2 * radius], kernel, "valid")
        target = pooling_matrix @ kernel @ pooling_matrix.T
        return blurred, target / target.sum()

    def get_batch(step: int) -> tuple[np.ndarray, ...]:
        rngs = (np.random.default_rng([seed, step, row]) for row in get_local_batch_indices(_BATCH_SIZE))
        return tuple(map(np.stack, zip(*map(sample_example, rngs), strict=True)))

    def compute_loss(params: PyTree, key: PRNGKeyArray, batch: tuple[Array, Array]) -> tuple[Array, dict[str, Array]]:
        blurred, targets = batch
        planes = camera.add_noise(key, sample_along_axis(blurred, 1, resampler.z_ratio, len(resampler.depths)))
        return compute_kernel_loss(jnp.asarray(network.apply(params, resampler.resample_patches(planes))), targets), {}

    dummy_patch = np.zeros((1, len(resampler.row_matrix), len(resampler.column_matrix)), np.float32)
    task = Task(create_params(network.init, seed, dummy_patch), compute_loss, get_batch, label="SFE-Net")
    return fit(task, TrainingConfig(steps=config.psf.sfe_steps, batch_size=_BATCH_SIZE, seed=seed), run_directory)
