"""The real networks on one device and on two hosts of two devices, and their lowering for TPU and CUDA."""

import contextlib
import io
from functools import partial

import jax
import jax.export
import numpy as np
import pytest
import tifffile

import resmatch_jax
from resmatch_jax import cli
from resmatch_jax.config import apply_overrides
from resmatch_jax.optics.phantoms import generate_phantom_2d
from resmatch_jax.runtime import backend
from resmatch_jax.runtime.sharding import replicate_on_devices, shard_batch
from resmatch_jax.superres.config import Config
from resmatch_jax.superres.fitting.task import make_task
from resmatch_jax.superres.methods.base import Window
from resmatch_jax.superres.methods.registry import build_method
from resmatch_jax.superres.model import Model
from resmatch_jax.superres.prediction.predictor import build_posterior_program
from resmatch_jax.superres.prediction.window_program import IntensityScales
from resmatch_jax.superres.train import load_training_data
from resmatch_jax.training.loop import compile_update
from resmatch_jax.training.step import create_train_state
from tests.processes import run_on_hosts

TINY = {"widths": [8], "flow_width": 8, "patch": 16, "calibration_crops": 0, "optimizer": "adam", "batch_size": 4}
UNET = {"name": "unet", "widths": [4], "patch": 16, "calibration_crops": 0, "optimizer": "adam"}  # compiles quickly
SHAPES = {"a": (20, 24), "b": (40, 17), "c": (3, 24, 24), "d": (32, 32), "e": (16, 16)}


def create_model_and_task(**settings):
    """Use simulated inputs, and random weights even in layers that are initialized to zero."""
    config = apply_overrides(Config(), TINY | settings)
    data = load_training_data(None, [generate_phantom_2d(96, seed=seed) for seed in range(2)], None, config, None, None)
    method, rng = build_method(data.metadata, config.precision), np.random.default_rng(0)
    shapes = jax.eval_shape(method.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: 0.1 * rng.standard_normal(leaf.shape, np.float32), shapes)
    return Model(data.metadata, params), make_task(method, data, config, params), config


def compute_gradient_and_samples(inputs, out):
    model, task, _ = create_model_and_task(precision="float32")
    differentiate = jax.jit(jax.grad(lambda params, batch: task.loss(params, jax.random.key(1), batch)[0]))
    gradient = differentiate(replicate_on_devices(task.params), shard_batch(task.get_batch(0)))
    summary = resmatch_jax.predict(inputs, out, model=model, samples=3, steps=2, seed=7, precision="float32")
    flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(jax.device_get(gradient))])
    return flat, sorted(path.name for path in summary.written)


def test_gradients_and_samples_do_not_depend_on_devices_or_file_order(tmp_path):
    inputs = [tmp_path / f"{name}.tif" for name in SHAPES]
    for path, shape in zip(inputs, SHAPES.values(), strict=True):
        pixels = np.random.default_rng(shape).poisson(20, shape).astype(np.uint16)
        tifffile.imwrite(path, pixels, imagej=True, metadata={"axes": "TYX"[-len(shape) :]})
    gradient, names = compute_gradient_and_samples(inputs, tmp_path / "one")
    first, second = (
        host.value
        for host in run_on_hosts(compute_gradient_and_samples, inputs[::-1], tmp_path / "hosts", device_count=2)
    )

    for other, _ in (first, second):
        assert np.linalg.norm(other - gradient) < 1e-4 * np.linalg.norm(gradient)
    assert len(names) == 3 * len(SHAPES)
    assert first[1] and second[1] and sorted(first[1] + second[1]) == names, "each file is written by one host"
    for name in names:
        expected = tifffile.imread(tmp_path / "one" / name)
        np.testing.assert_allclose(tifffile.imread(tmp_path / "hosts" / name), expected, rtol=1e-5, atol=1e-4)


def run_commands(*lines):
    """Return the exit status and the output of each command line."""
    results = []
    for words in lines:
        status, text = 0, io.StringIO()
        with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
            try:
                cli.main([str(word).replace("HOST", str(jax.process_index())) for word in words])
            except SystemExit as exit_error:
                status = exit_error.code
        results.append((status, text.getvalue()))
    return results


def test_train_and_predict_commands_run_on_two_hosts(tmp_path):
    data, run_directory = tmp_path / "data0", tmp_path / "run"
    data.mkdir()
    for seed in range(2):
        tifffile.imwrite(data / f"{seed}.tif", generate_phantom_2d(64, seed=seed))
    (broken := tmp_path / "broken.tif").write_bytes(b"no image")
    train = ["train", "--out", run_directory, "--steps", 2, *(f"--{name}={value}" for name, value in UNET.items())]
    first, second = run_on_hosts(
        run_commands,
        [*train, "--target", tmp_path / "dataHOST"],
        [*train, "--target", data],
        ["predict", data, broken, "--model", run_directory, "--out", tmp_path / "out"],
    )
    for missing, trained, predicted in (first.value, second.value):
        assert missing[0] == 2 and "data1" in missing[1]
        assert trained[0] == 0
        assert predicted[0] == 2 and "broken.tif" in predicted[1]
    assert "Trained" in first.value[1][1] and not second.value[1][1]
    assert sorted(path.name for path in (tmp_path / "out").glob("*_mean.tif")) == ["0_mean.tif", "1_mean.tif"]


@pytest.mark.parametrize("network", ["fast", "paper"])
def test_training_and_sampling_lower_for_tpu_and_cuda(network, monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda: False)
    optimizer = "muon" if network == "fast" else "adam"
    model, task, config = create_model_and_task(name=network, precision="bfloat16", optimizer=optimizer)
    export = partial(jax.export.export, platforms=["tpu", "cuda"])
    state = jax.eval_shape(partial(create_train_state, config=config.training), task.params)
    training = export(compile_update(task, config.training))(state, task.get_batch(0), np.float32(0))

    size, pair = 32 if network == "fast" else 128, np.zeros(2, np.int32)
    window = Window(np.zeros((size, size), np.float32), pair, pair, pair.astype(np.uint32), pair, np.float32(0))
    item = window, IntensityScales(*np.ones(4, np.float32))
    windows = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (jax.local_device_count(), 1, *leaf.shape)), item)
    program = build_posterior_program(model.get_method("bfloat16"), task.params, None, "bfloat16", 2, 1).program
    sampling = export(jax.jit(program))(task.params, windows)

    for exported in (training, sampling):
        assert exported.platforms == ("tpu", "cuda")
        convolutions = [line for line in exported.mlir_module().splitlines() if "stablehlo.convolution" in line]
        assert any("bf16" in line for line in convolutions)
        assert {str(result.dtype) for result in exported.out_avals} <= {"float32", "int32"}
    assert "tf.aliasing_output" in training.mlir_module() or "jax.buffer_donor" in training.mlir_module()
