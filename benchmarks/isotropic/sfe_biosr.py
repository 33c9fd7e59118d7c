"""Measures SFE-Net's kernel PSNR on BioSR, with its authors' optics, noise and sizes, for Wyant modes 4 to 18.

python benchmarks/isotropic/sfe_biosr.py RUN STEPS [val|test] [DATA]
"""

import os
import sys
import time
from pathlib import Path

import jax
import numpy as np
import tifffile
from scipy import fft, ndimage

from resmatch_jax.networks.sfe_net import SFENet, compute_kernel_loss
from resmatch_jax.optics.pupil import Microscope, compute_volume_psf, sample_aberrations
from resmatch_jax.training.config import TrainingConfig
from resmatch_jax.training.loop import Task, fit
from resmatch_jax.training.step import create_params

PIXEL_UM, KERNEL_SIZE, CROP_SIZE, BATCH_SIZE = 0.0313, 33, 264, 16


def sample_kernel(rng: np.random.Generator) -> np.ndarray:
    microscope = Microscope("widefield", 1.35, 0.525, 1.518, sample_aberrations(rng, max_zernike_index=18))
    kernel = ndimage.gaussian_filter(
        compute_volume_psf(microscope, 1.0, PIXEL_UM, 1, KERNEL_SIZE)[0], 2.54, mode="constant"
    )
    return (kernel / kernel.sum()).astype("f4")


def sample_crop_spectra(rng: np.random.Generator, data_directory: str, split: str, count: int) -> list[np.ndarray]:
    """Return the Fourier transforms of high-contrast crops at random positions and orientations."""
    images = [
        tifffile.imread(path).astype("f4") for path in sorted(Path(data_directory).glob(f"biosr-sim/*/{split}/*.tif"))
    ]
    spectra = []
    while len(spectra) < count:
        source_image = images[rng.integers(len(images))]
        y, x = rng.integers(len(source_image) - CROP_SIZE, size=2)
        crop = source_image[y : y + CROP_SIZE, x : x + CROP_SIZE]
        if crop.std() > 0.5 * source_image.std():
            spectra.append(fft.rfft2(np.rot90(crop, rng.integers(4))[:: rng.choice([1, -1])]))
    return spectra


def simulate_patch(rng: np.random.Generator, spectrum: np.ndarray, kernel: np.ndarray, photons: float) -> np.ndarray:
    image = fft.irfft2(spectrum * fft.rfft2(kernel, (CROP_SIZE, CROP_SIZE)))
    image = np.roll(image, -(KERNEL_SIZE // 2), (0, 1))[::2, ::2].clip(0)
    return (rng.poisson(image * photons / image.max()) + 4.5 * rng.standard_normal(image.shape, "f4")).astype("f4")


def compute_kernel_psnr(predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
    peak = np.maximum(predicted.max((-2, -1)), targets.max((-2, -1)))
    return 20 * np.log10(peak / np.sqrt(np.mean((predicted - targets) ** 2, (-2, -1))))


def main(run_directory: str, steps: str, split: str = "test", data_directory: str | None = None) -> None:
    data_directory = data_directory or os.environ["RESMATCH_DATA"]
    rng = np.random.default_rng(0)
    spectra, kernels = (
        sample_crop_spectra(rng, data_directory, "train", 2000),
        [sample_kernel(rng) for _ in range(4000)],
    )
    network = SFENet(KERNEL_SIZE)

    def get_batch(step: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([1, step])
        # The distribution of kernels is invariant to rotation and reflection.
        targets = [
            np.rot90(kernels[i], rng.integers(4))[:: rng.choice([1, -1])] for i in rng.integers(4000, size=BATCH_SIZE)
        ]
        patches = [
            simulate_patch(rng, spectra[rng.integers(2000)], kernel, 10 ** rng.uniform(2, 3)) for kernel in targets
        ]
        return np.stack(patches), np.stack(targets)

    def compute_loss(params: dict, key: jax.Array, batch: tuple) -> tuple[jax.Array, dict]:
        return compute_kernel_loss(network.apply(params, batch[0]), batch[1]), {}

    start_time = time.time()
    params = create_params(network.init, 0, get_batch(0)[0])
    params = fit(
        Task(params, compute_loss, get_batch), TrainingConfig(steps=int(steps), learning_rate=3e-3), run_directory
    )
    minutes = (time.time() - start_time) / 60

    rng = np.random.default_rng(2)
    targets = np.stack([sample_kernel(rng) for _ in range(400)])
    patches = [
        simulate_patch(rng, *pair, 1000)
        for pair in zip(sample_crop_spectra(rng, data_directory, split, 400), targets, strict=True)
    ]
    predicted = np.asarray(jax.jit(network.apply)(params, np.stack(patches)))
    print(f"{sum(leaf.size for leaf in jax.tree.leaves(params)):,} parameters, {minutes:.1f} minutes, {split} images")
    for name, prediction in (("mean kernel", np.mean(kernels, axis=0)), ("SFE-Net", predicted)):
        scores = compute_kernel_psnr(prediction, targets)
        print(f"{name}: median {np.median(scores):.2f} dB, mean {scores.mean():.2f} dB")


if __name__ == "__main__":
    main(*sys.argv[1:])
