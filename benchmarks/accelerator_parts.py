"""The measurements of `benchmarks.accelerator`. Run as a module with `NAME full|tiny`, it writes NAME.json.

`device_seconds` is the time of compiled programs whose inputs and results stay on the device. `call_seconds` is that of
the whole call, with preprocessing, transfers and postprocessing. Both exclude compilation.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import resmatch_jax
from benchmarks.common import measure_min_seconds
from benchmarks.training_step import TrainingStep
from resmatch_jax import Model
from resmatch_jax.evaluation.metrics import range_invariant_psnr
from resmatch_jax.optics.phantoms import generate_phantom_2d
from resmatch_jax.runtime import backend
from resmatch_jax.runtime.device_map import DeviceMap
from resmatch_jax.runtime.precision import resolve_compute_dtype
from resmatch_jax.runtime.sharding import shard_batch
from resmatch_jax.superres.config import NetworkConfig
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.registry import build_method
from resmatch_jax.superres.methods.tiled import TILE_SIZE

MAX_RELATIVE_DIFFERENCE = 1e-3  # from the CPU's samples, as a fraction of their range

Figures = dict[str, Any]


class Size(NamedTuple):
    result_size: int
    euler_step_count: int
    sample_count: int
    batch_size: int
    training_step_count: int
    repeat_count: int


FULL, TINY = Size(1004, 19, 50, 16, 30, 3), Size(64, 2, 2, 1, 1, 1)


def write_images(size: Size) -> Figures:
    """Write the images and configs that the commands read."""
    observed, truth = resmatch_jax.example_pair(side=max(size.result_size, 256))
    stack, _ = resmatch_jax.simulate_stack((12, 64, 64) if size == TINY else (32, 192, 192))
    for name, image in {"input": observed, "target": truth, "stack": stack}.items():
        resmatch_jax.write_image(f"{name}.tif", image.read(), image.axes, image.voxel_size)
    step_count = size.training_step_count
    train: dict[str, Any] = {"steps": step_count, "validations": 1, "calibration_crops": 2}
    isotropic = {"steps": step_count, "sfe_steps": step_count, "megavoxels": 2}
    if size == TINY:
        train |= {"name": "unet", "widths": [4], "patch": 16, "optimizer": "adam"}
        isotropic |= {"megavoxels": 0.2, "most_iterations": 2, "widths": [4], "optimizer": "adam"}
    sweep = {"train": {"input": "input.tif", "target": "target.tif", "config": "train.yaml"}, "grid": {"seed": [0]}}
    for name, settings in {"train": train, "isotropic": isotropic, "sweep": sweep}.items():
        Path(f"{name}.yaml").write_text(json.dumps(settings))
    return {}


def write_checkpoint(size: Size) -> Figures:
    """Write random weights in the authors' format."""
    import torch

    from benchmarks.peer import build_torch_network

    torch.save(build_torch_network().state_dict(), "weights.pth")
    return {}


def _require_accelerator(size: Size) -> None:
    if backend.is_cpu() and size != TINY:
        raise SystemExit("JAX finds no accelerator. Install the cuda or tpu extra, or pass --tiny.")


def describe_devices(size: Size) -> Figures:
    _require_accelerator(size)
    kind, dtype = jax.devices()[0].device_kind, np.dtype(resolve_compute_dtype()).name
    return {"kind": kind, "count": jax.device_count(), "dtype": dtype, "jax": jax.__version__}


def _create_paper_model(step_count: int) -> Model:
    """Return the paper's network with random weights in all layers, including those that start at zero."""
    metadata, rng = ModelMetadata(NetworkConfig("paper", sampling_steps=step_count), scale=2), np.random.default_rng(0)

    def draw_weights(path: Any, spec: jax.ShapeDtypeStruct) -> np.ndarray:
        return rng.normal(path[-1].key == "scale", 0.02, spec.shape).astype(np.float32)

    shapes = jax.eval_shape(build_method(metadata).init, jax.random.key(0))
    return Model(metadata, jax.tree.map_with_path(draw_weights, shapes))


def _simulate_pair(result_size: int) -> tuple[np.ndarray, np.ndarray]:
    truth = 1000 * generate_phantom_2d(result_size)
    return np.asarray(resmatch_jax.simulate(truth)), truth


def compare_with_cpu(size: Size) -> Figures:
    """Compare float32 samples of one tile."""
    _require_accelerator(size)
    observed, _ = _simulate_pair(TILE_SIZE // 2)
    options = {"sample_count": 2, "step_count": 2, "moment_sample_count": 2, "precision": "float32"}
    sample, differences = jax.jit(partial(resmatch_jax.sample_posterior, **options)), {}
    for name, model in {"fast": resmatch_jax.load(), "paper": _create_paper_model(2)}.items():
        actual, expected = (
            np.asarray(sample(*jax.device_put((model, jax.random.key(0), observed), device)).samples)
            for device in (jax.devices()[0], jax.devices("cpu")[0])
        )
        differences[name] = float(np.abs(actual - expected).max() / np.ptp(expected))
    if not all(difference < MAX_RELATIVE_DIFFERENCE for difference in differences.values()):
        raise SystemExit(f"The samples differ from the CPU's by {differences} of their range.")
    return {"relative_difference": differences}


def compare_precisions(size: Size) -> Figures:
    """Score the default model's mean and one sample."""
    _require_accelerator(size)
    (observed, truth), model, figures = _simulate_pair(size.result_size), resmatch_jax.load(), {}
    for precision in ("float32", "bfloat16"):
        result = model.predict(observed, samples=1, precision=precision)
        images = {"psnr": result.mean, "sample_psnr": result.samples[0]}
        figures[precision] = {name: range_invariant_psnr(image, truth) for name, image in images.items()}
    return figures


def _time_prediction(predict: Callable[[], Any], size: Size, divisor: int = 1) -> Figures:
    """Time `predict`, and then the calls of compiled programs that it makes."""
    get_executable, calls = DeviceMap._get_executable, []

    def record_call(device_map: DeviceMap, stacked: Any) -> jax.stages.Compiled:
        executable = get_executable(device_map, stacked)
        calls.append((executable, jax.device_put((device_map._shared, stacked), jax.local_devices()[0])))
        return executable

    def replay_calls() -> None:
        for executable, arguments in calls:
            outputs = executable(*arguments)
        jax.block_until_ready(outputs)

    with mock.patch.object(DeviceMap, "_get_executable", record_call):
        predict()
    return {
        name: measure_min_seconds(call, size.repeat_count) / divisor
        for name, call in {"device_seconds": replay_calls, "call_seconds": predict}.items()
    }


class _DeviceTrainingStep(TrainingStep):
    def measure_device_seconds(self, step_count: int, repeat_count: int) -> float:
        """Return the time of a step on a batch that is on the device already."""
        batch = shard_batch(self._task.get_batch(0))

        def run_steps() -> None:
            for _ in range(step_count):
                self._state, _ = self._update(self._state, batch, np.float32(0))
            jax.block_until_ready(self._state)

        return measure_min_seconds(run_steps, repeat_count) / step_count


def _time_training_step(preset: str, model: Model, size: Size) -> Figures:
    step, counts = _DeviceTrainingStep(preset, model, size.batch_size), (size.training_step_count, size.repeat_count)
    return {"device_seconds": step.measure_device_seconds(*counts), "call_seconds": step.measure_seconds(*counts)}


def time_fast(size: Size) -> Figures:
    """Time the default model: its mean and σ, its samples, and a training step."""
    _require_accelerator(size)
    model, (observed, _) = resmatch_jax.load(), _simulate_pair(size.result_size)
    return {
        "mean_and_std": _time_prediction(partial(model.predict, observed), size),
        f"{size.sample_count}_samples": _time_prediction(
            partial(model.predict, observed, samples=size.sample_count), size
        ),
        "training_step": _time_training_step("fast", model, size),
    }


def time_paper(size: Size) -> Figures:
    """Time one sample and one training step of the paper's network."""
    _require_accelerator(size)
    model, (observed, _) = _create_paper_model(size.euler_step_count), _simulate_pair(size.result_size)
    return {
        "sample": _time_prediction(partial(model.predict, observed, moment_samples=2), size, divisor=2),
        "training_step": _time_training_step("paper", model, size),
    }


def _time_torch(size: Size, is_compiled: bool) -> Figures:
    """Time the authors' network on random tensors that are created on the device."""
    import torch

    from benchmarks.peer import build_torch_network

    if not torch.cuda.is_available() and size != TINY:
        raise SystemExit("PyTorch finds no GPU.")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    memory_format = torch.channels_last if is_compiled else torch.contiguous_format
    network = build_torch_network().to(device, memory_format=memory_format)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    forward = torch.compile(network, backend="inductor" if device == "cuda" else "eager") if is_compiled else network
    tile_count = (-(-size.result_size // (TILE_SIZE // 2))) ** 2

    def compute_velocity(t: torch.Tensor, x: torch.Tensor, observed: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=is_compiled and device == "cuda"):
            return forward(t, torch.cat([x, observed], 1).contiguous(memory_format=memory_format)).float()

    @torch.no_grad()
    def draw_sample() -> None:
        x, observed = torch.randn(2, tile_count, 1, TILE_SIZE, TILE_SIZE, device=device)
        for step in range(size.euler_step_count):
            t = torch.full((tile_count,), step / size.euler_step_count, device=device)
            x = x + compute_velocity(t, x, observed) / size.euler_step_count
        x[0, 0, 0, 0].item()  # waits for the device

    def run_steps() -> None:
        for _ in range(size.training_step_count):
            x0, x1, observed = torch.randn(3, size.batch_size, 1, TILE_SIZE, TILE_SIZE, device=device)
            t = torch.rand(size.batch_size, device=device)
            loss = (compute_velocity(t, torch.lerp(x0, x1, t.view(-1, 1, 1, 1)), observed) - (x1 - x0)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()

    sample_seconds = measure_min_seconds(draw_sample, size.repeat_count)
    network.train()
    step_seconds = measure_min_seconds(run_steps, size.repeat_count) / size.training_step_count
    return {
        "torch": torch.__version__,
        "sample": {"device_seconds": sample_seconds},
        "training_step": {"device_seconds": step_seconds},
    }


def time_torch_eager(size: Size) -> Figures:
    """Time PyTorch in float32, as the authors released it."""
    return _time_torch(size, is_compiled=False)


def time_torch_compiled(size: Size) -> Figures:
    """Time PyTorch with `torch.compile`, `channels_last` and bfloat16."""
    return _time_torch(size, is_compiled=True)


if __name__ == "__main__":
    part_name, size_name = sys.argv[1:]
    part_figures = globals()[part_name]({"full": FULL, "tiny": TINY}[size_name])
    Path(f"{part_name}.json").write_text(json.dumps(part_figures, default=float))
