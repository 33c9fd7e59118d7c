"""Train every method for the same time on simulated noisy microtubule pairs, and score it on fixed test crops.

Two runs train at a time, each pinned to one core. The same command resumes unfinished runs and scores finished ones.
"""

import dataclasses
import os
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tifffile

import resmatch_jax
from benchmarks.common import build_argument_parser, print_results
from resmatch_jax.evaluation.backbones import load_backbone
from resmatch_jax.evaluation.lpips import Lpips
from resmatch_jax.evaluation.protocol import normalize_min_max, split_into_crops
from resmatch_jax.superres.scoring.plane_prediction import PlanePrediction

PHOTONS = 3
CROP = slice(406, 598)  # the center of each 1004² test image
SAMPLES, MOMENT_SAMPLES = 4, 16
SHARED_FLAGS = "--optimizer muon --learning-rate 3e-3 --warmup-steps 20 --cooldown 0.7 --clip-norm 1 --ema 0.99"
SHARED_FLAGS += " --augment true --patch 32 --batch-size 4"
METHODS = {
    "fast": "--config fast --batch-size 4 --learning-rate 2e-3 --cooldown 0.5 --flow-width 64",
    "paper": f"--config paper {SHARED_FLAGS} --widths 16 32 48",
    "sifm": f"--config sifm {SHARED_FLAGS} --widths 16 32 48",
    "indi": f"--config indi {SHARED_FLAGS} --widths 16 32 48",
    "unet": f"--config unet {SHARED_FLAGS} --widths 16 32 64 64",
    "rcan": f"--config rcan {SHARED_FLAGS} --widths 24 24 --blocks 2",
    "esrgan": f"--config esrgan {SHARED_FLAGS} --widths 16 --blocks 1",
    "hvae": f"--config hvae {SHARED_FLAGS} --widths 32 48 64 --blocks 1",
    "richardson-lucy": "--config richardson-lucy --patch 32 --batch-size 4 --learning-rate 0.01",
}


def train_methods(out: Path, targets: Path, minutes: float, names: list[str]) -> None:
    free_cores: queue.Queue[int] = queue.Queue()
    for core in sorted(os.sched_getaffinity(0))[:2]:
        free_cores.put(core)

    def train_method(name: str) -> None:
        core = free_cores.get()
        command = ["taskset", "-c", core, sys.executable, "-m", "resmatch_jax", "train", *METHODS[name].split()]
        command += ["--input", out / "inputs/train", "--target", targets / "train", "--out", out / name]
        command += ["--minutes", minutes, "--validations", 1, "--calibration-crops", 0]
        try:
            subprocess.run(list(map(str, command)), check=True)
        finally:
            free_cores.put(core)

    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        list(pool.map(train_method, names))


def main() -> None:
    parser = build_argument_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--only", nargs="+", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--stage", choices=["train", "score"], help="run only this stage")
    arguments = parser.parse_args()
    targets = arguments.data / "biosr-sim/mt"
    if arguments.stage != "score":
        resmatch_jax.simulate(targets / "train", arguments.out / "inputs/train", photons=PHOTONS)
        train_methods(arguments.out, targets, arguments.minutes, arguments.only)
    if arguments.stage == "train":
        return

    paths = resmatch_jax.simulate(targets / "test", arguments.out / "inputs/test", photons=PHOTONS)
    input_crop = slice(CROP.start // 2, CROP.stop // 2)
    inputs = [tifffile.imread(path)[input_crop, input_crop] for path in paths]
    truths = [tifffile.imread(targets / "test" / path.name)[CROP, CROP] for path in paths]
    models = [resmatch_jax.load(arguments.out / name) for name in arguments.only]
    for indi in [model for model in models if model.name == "indi"]:
        network = dataclasses.replace(indi.description.network, sampling_steps=1)
        models.append(resmatch_jax.Model(dataclasses.replace(indi.description, network=network), indi.params, "indi-1"))
    lpips_metrics = [Lpips(load_backbone(name)) for name in ("alexnet", "vgg16")]
    for model in models:
        predictions: list[PlanePrediction] = []
        options = {"samples": SAMPLES, "moment_samples": MOMENT_SAMPLES, "on_plane": predictions.append}
        scores = resmatch_jax.evaluate(model, inputs, truths, **options)
        planes = zip(*((plane.truth, *plane.samples) for plane in predictions), strict=True)
        crops = [normalize_min_max(np.concatenate([split_into_crops(plane) for plane in images])) for images in planes]
        summary = {key: scores[key] for key in ("psnr", "interpolation_psnr", "micro_ms_ssim", "spread")}
        print_results(model.name, summary | {lpips.label: lpips(*crops).mean() for lpips in lpips_metrics})


if __name__ == "__main__":
    main()
