"""Sampling a 1004² result, and a training step, beside the authors' PyTorch network in the same run."""

import functools
from argparse import Namespace
from collections.abc import Iterator

import jax
import numpy as np
import tifffile
import torch

import resmatch_jax
from benchmarks import peer
from benchmarks.arithmetic import count_flops, measure_peak_flops
from benchmarks.common import Table, format_significant_digits, measure_min_seconds
from benchmarks.training_step import TrainingStep
from resmatch_jax import Model
from resmatch_jax.evaluation.metrics import range_invariant_psnr
from resmatch_jax.runtime.cpu import get_available_cpu_count
from resmatch_jax.superres.methods.base import Window

BATCH_SIZE, SAMPLE_COUNT, MOMENT_SAMPLE_COUNT = 16, 8, 50
CALL_COUNT = peer.TILES_PER_IMAGE * peer.EULER_STEPS


def count_posterior_flops(model: Model, size: int, samples: int) -> float:
    origin = np.zeros(2, int)
    window = Window(np.zeros((size, size), np.float32), origin, origin + size, jax.random.key(0), np.arange(samples))
    posterior = functools.partial(
        model.get_method().sample_posterior, step_count=model.description.network.sampling_steps
    )
    return count_flops(posterior, model.params, window)


def measure_difference_from_peer(paper: Model) -> float:
    t, x = torch.rand(1), torch.randn(1, 2, peer.TILE_SIZE, peer.TILE_SIZE)
    with torch.no_grad():
        expected = peer.build_torch_network()(t, x)[:, 0].numpy()
    return float(abs(paper.velocity(t.numpy(), x[:, 0].numpy(), x[:, 1].numpy()) - expected).max())


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    peak = measure_peak_flops()
    yield [
        ["cores", "arithmetic peak", "jax", "torch"],
        [get_available_cpu_count(), f"{peak / 1e9:.0f} GFLOP/s", jax.__version__, torch.__version__],
    ]

    def format_row(
        name: str, seconds: float, flop_count: float, peer_seconds: float | None = None, accuracy: str = ""
    ) -> list[str]:
        ratio = (
            [format_significant_digits(peer_seconds), f"**{format_significant_digits(peer_seconds / seconds)}**"]
            if peer_seconds
            else ["", ""]
        )
        return [name, format_significant_digits(seconds), *ratio, accuracy, f"{flop_count / seconds / peak:.0%}"]

    tuned, released = (
        CALL_COUNT * peer.measure_seconds_per_tile(tuned, repeats) for tuned, repeats in ((True, 5), (False, 1))
    )
    peer_step, peer_flops = peer.measure_seconds_per_step(BATCH_SIZE), peer.count_flops_per_tile()

    directory, fast = arguments.data / "biosr-real/mt", resmatch_jax.load(arguments.model or "widefield-2x")
    observed, truth = (tifffile.imread(directory / name) for name in ("widefield_05.tif", "sim.tif"))
    sample = measure_min_seconds(lambda: fast.predict(observed, samples=SAMPLE_COUNT)) / SAMPLE_COUNT
    moments = measure_min_seconds(lambda: fast.predict(observed), repeat_count=5)
    default = resmatch_jax.load()
    default_sample = measure_min_seconds(lambda: default.predict(observed, samples=SAMPLE_COUNT)) / SAMPLE_COUNT
    default_moments = measure_min_seconds(lambda: default.predict(observed), repeat_count=5)
    result = fast.predict(observed, samples=1)
    sample_psnr, psnr = (f"{range_invariant_psnr(image, truth):.2f} dB" for image in (result.samples[0], result.mean))

    paper, eight_tiles = peer.build_paper_model(), observed[:64, :128]
    per_tile = measure_min_seconds(lambda: paper.predict(eight_tiles, moment_samples=2), repeat_count=1) / 16
    tile_flops, agreement = (
        count_posterior_flops(paper, peer.TILE_SIZE, 1),
        f"within {measure_difference_from_peer(paper):.0e} of PyTorch",
    )
    step = TrainingStep("paper", paper, BATCH_SIZE)
    yield [
        ["", "seconds", "the tuned peer's", "times as fast", "accuracy", "fraction of the peak"],
        format_row(
            "`widefield-2x`, one sample",
            sample,
            count_posterior_flops(fast, 512, SAMPLE_COUNT) / SAMPLE_COUNT,
            tuned,
            sample_psnr,
        ),
        format_row(
            "`general-2x`, one sample",
            default_sample,
            count_posterior_flops(default, 512, SAMPLE_COUNT) / SAMPLE_COUNT,
            tuned,
        ),
        format_row(
            "`general-2x`, mean and σ",
            default_moments,
            count_posterior_flops(default, 512, 0),
            MOMENT_SAMPLE_COUNT * tuned,
        ),
        format_row(
            "`widefield-2x`, mean and σ",
            moments,
            count_posterior_flops(fast, 512, 0),
            MOMENT_SAMPLE_COUNT * tuned,
            psnr,
        ),
        format_row(
            "`paper`, one sample", peer.TILES_PER_IMAGE * per_tile, peer.TILES_PER_IMAGE * tile_flops, tuned, agreement
        ),
        format_row(
            "`paper`, a training step",
            step.measure_seconds(2, 2),
            step.count_flops(),
            peer_step,
            "the same network",
        ),
        format_row("PyTorch tuned, one sample", tuned, CALL_COUNT * peer_flops),
        format_row("PyTorch as released, one sample", released, CALL_COUNT * peer_flops),
    ]
