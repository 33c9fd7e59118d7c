"""How a defect in one region, frame or channel changes the results elsewhere, on simulated inputs."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

import resmatch_jax
from benchmarks.common import Table
from resmatch_jax.evaluation.metrics import range_invariant_psnr
from resmatch_jax.superres.evaluate import upsample_cubic

CAMERA_OFFSET, PHOTONS, SIZE = 100, 20, 256
DISTANT = np.s_[-SIZE:, -SIZE:]  # of the result: at least 80 input pixels from every defect
TRAINING_STEP_COUNT = 300


def read_targets(data_directory: Path, split: str, size: int) -> list[np.ndarray]:
    paths = sorted(data_directory.glob(f"biosr-sim/mt/{split}/*.tif"))[:8]
    return [tifffile.imread(path)[250 : 250 + size, 250 : 250 + size].astype(np.float32) for path in paths]


def add_defects(observed: np.ndarray) -> dict[str, tuple[list[np.ndarray], float]]:
    """Return each defect's stack, whose first plane is scored, and that plane's gain."""
    disc = ndimage.gaussian_filter(1.0 * (np.hypot(*np.indices(observed.shape) - 25) < 5), 1.5)
    plane, edge = observed + CAMERA_OFFSET, np.clip(np.arange(SIZE) - 23.5, 0, 1)
    two_values = plane.copy()
    two_values[:24], two_values[:, :24] = 0, 60
    return {
        "an object 100 times as bright": ([plane + 100 * observed.max() * disc], 1),
        "a frame 30 times as bright": ([plane, plane, 30 * observed + CAMERA_OFFSET], 1),
        "bleaching to 3%": ([gain * observed + CAMERA_OFFSET for gain in (0.03, 0.3, 1)], 0.03),
        "zero padding with an interpolated edge": ([plane * np.outer(edge, edge)], 1),
        "two padding values": ([two_values], 1),
    }


def measure_defects(model: resmatch_jax.Model, observed: np.ndarray, target: np.ndarray) -> dict[str, str]:
    clean, scores = model.predict(observed + CAMERA_OFFSET), {}
    for name, (planes, gain) in add_defects(observed).items():
        result = model.predict(np.float32(planes), "TYX")
        std_ratio = np.median(result.std[0][DISTANT]) / gain / np.median(clean.std[DISTANT])
        psnrs = [range_invariant_psnr(mean[DISTANT], target[DISTANT]) for mean in (result.mean[0], clean.mean)]
        scores[name] = f"σ ×{std_ratio:.2f}, {psnrs[0] - psnrs[1]:+z.2f} dB"
    return scores


def measure_gain(model: resmatch_jax.Model, pairs: list[tuple[np.ndarray, np.ndarray]]) -> str:
    """Return the mean gain in dB over cubic interpolation."""
    gains = [
        range_invariant_psnr(model.predict(observed).mean, target)
        - range_invariant_psnr(upsample_cubic(observed, 2), target)
        for observed, target in pairs
    ]
    return f"{np.mean(gains):+.2f}"


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    split = "val" if arguments.model else "test"
    pairs, training_pairs = (
        [(resmatch_jax.simulate(target, photons=PHOTONS, seed=seed), target) for seed, target in enumerate(targets)]
        for targets in (read_targets(arguments.data, name, 2 * SIZE) for name in (split, "train"))
    )
    inputs, targets = zip(*training_pairs, strict=True)
    with tempfile.TemporaryDirectory() as directory:

        def train_model(name: str, inputs: list | None, targets: list, **options: object) -> resmatch_jax.Model:
            return resmatch_jax.train(
                Path(directory, name), inputs, targets, steps=TRAINING_STEP_COUNT, sampler_fraction=0, **options
            )

        channel_inputs, channel_targets = ([np.stack([x, 30 * x]) for x in images] for images in (inputs, targets))
        channel_model = train_model("channels", channel_inputs, channel_targets, axes="CYX")
        raised = [target + 500 for target in targets]
        plain_model = train_model("plain", None, raised, photons=PHOTONS)
        border_model = train_model("border", None, [np.pad(x[24:-24, 24:-24], 24) for x in raised], photons=PHOTONS)

    observed, target = pairs[0]
    models = {f"`{name}`": resmatch_jax.load(name) for name in ("general-2x", "widefield-2x")}
    models["trained on targets alone"] = plain_model
    columns = [measure_defects(model, observed * PHOTONS / observed.mean(), target) for model in models.values()]
    yield [["far from", *models], *([name, *(column[name] for column in columns)] for name in columns[0])]
    yield [
        ["training data", "dB over interpolation"],
        ["pairs with two channels: the dim one", measure_gain(channel_model, pairs)],
        ["the channel that is 30 times as bright", measure_gain(channel_model, [(30 * x, y) for x, y in pairs])],
        ["targets alone, on a pedestal", measure_gain(plain_model, pairs)],
        ["the same with a zero border of 24 pixels", measure_gain(border_model, pairs)],
    ]
