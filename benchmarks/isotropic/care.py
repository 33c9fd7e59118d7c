"""Trains and scores CSBDeep's IsotropicCARE with the true kernel. It needs a separate environment:

    pip install csbdeep tensorflow-cpu tf-keras "numpy<2.3"
    python benchmarks/isotropic/care.py DIRECTORY MINUTES

DIRECTORY is an output of stacks.py. MINUTES is the CPU time for training, summed over cores. With 0, the script only
times the prediction of the stored model.

The network is CSBDeep's default. In its favor, it gets the true noise, a squared-error loss to match the PSNR score,
a learning rate that decays to 0 within MINUTES, and a zoom factor that aligns its planes with the ground truth.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import tifffile
from csbdeep.data import RawData, anisotropic_distortions, create_patches
from csbdeep.models import Config, IsotropicCARE
from csbdeep.utils.tf import keras_import

Z_RATIO, LEARNING_RATE = 4, 1e-3


class CpuTimeSchedule(keras_import("callbacks", "Callback")):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds, self.start, self.steps = seconds, time.process_time(), 0

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self.steps += 1
        progress = (time.process_time() - self.start) / self.seconds
        self.model.optimizer.learning_rate.assign(LEARNING_RATE * min(self.steps / 30, 1, max(2 - 2 * progress, 0)))
        self.model.stop_training = progress >= 1


def train_model(directory: Path, photons: np.ndarray, scale: float, has_noise: bool, minutes: float) -> IsotropicCARE:
    distort = anisotropic_distortions(
        Z_RATIO,
        psf=tifffile.imread(directory / "extra_blur.tif").T,
        psf_axes="YX",
        poisson_noise=has_noise,
        gauss_sigma=2 * has_noise,
    )
    views = [photons, photons.swapaxes(1, 2), photons[:, ::-1, ::-1], photons.swapaxes(1, 2)[:, ::-1, ::-1]]
    raw = RawData.from_arrays(views, views, axes="ZYX")
    inputs, targets, _ = create_patches(raw, (1, 64, 64), 2048, transforms=[distort], normalization=None, verbose=False)
    inputs, targets = (np.moveaxis(patches[:, :, 0], 1, -1) / scale + 0.1 for patches in (inputs, targets))
    config = Config("YXC", train_loss="mse", train_tensorboard=False, train_reduce_lr=None, train_checkpoint=None)
    model = IsotropicCARE(config, "care", basedir=str(directory))
    model.prepare_for_training()
    schedule = CpuTimeSchedule(60 * minutes)
    model.keras_model.fit(inputs, targets, batch_size=16, epochs=10**6, callbacks=[schedule], verbose=0)
    model.keras_model.save_weights(str(directory / "care" / "weights_last.h5"))
    (directory / "care.json").write_text(json.dumps({"minutes": minutes, "steps": schedule.steps}))
    return model


def main(directory: Path, minutes: float) -> None:
    stack = tifffile.imread(directory / "stack.tif")
    has_noise = directory.name in ("simulated", "development")  # No noise is added to the real stacks.
    offset = 100 if has_noise else stack.min()
    scale = np.percentile(stack - offset, 99.8)
    if minutes:
        model = train_model(directory, stack - offset, scale, has_noise, minutes)
    else:
        model = IsotropicCARE(None, "care", basedir=str(directory))
    start = time.time()
    factor = ((len(stack) - 1) * Z_RATIO + 1) / len(stack)
    # Its fusion clips at 0, so the background is raised to 0.1.
    volume = model.predict((stack - offset) / scale + 0.1, "ZYX", factor, normalizer=None)
    seconds = time.time() - start
    volume = (volume - 0.1) * scale + offset
    tifffile.imwrite(directory / "care.tif", volume.astype("f4"))
    truth = tifffile.imread(directory / "truth.tif")
    score = 10 * np.log10(np.ptp(truth) ** 2 / np.mean((truth - volume) ** 2, dtype="f8"))
    print(f"{directory.name}: {score:.2f} dB, predicted in {seconds:.1f} s;", (directory / "care.json").read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
