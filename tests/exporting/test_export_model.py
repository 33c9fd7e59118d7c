import dataclasses
import importlib.util
import os
import subprocess
import sys
import zipfile

import jax
import numpy as np
import pytest
import yaml

import resmatch_jax
from resmatch_jax.cli import main
from resmatch_jax.inference.calibration import Calibration
from resmatch_jax.preprocessing.intensity import Normalization
from resmatch_jax.superres.config import NetworkConfig
from resmatch_jax.superres.metadata import FixedNormalization, ModelMetadata
from resmatch_jax.superres.methods.registry import build_method
from tests.superres.helpers import run_failing_command

requires_extra = pytest.mark.skipif(not importlib.util.find_spec("onnx"), reason="requires the export extra")

UNITS = FixedNormalization(Normalization(96.0, 4.0), Normalization(50.0, 900.0), (99.0, 101.0), (3.0, 5.0))
RUN_GRAPH = """
import sys, numpy, onnxruntime
assert onnxruntime.__version__ == "1.13.1"
numpy.save(sys.argv[3], onnxruntime.InferenceSession(sys.argv[1]).run(None, {"raw": numpy.load(sys.argv[2])})[0])
"""


def make_random_model(revision=3, scale=2, **fields):
    """Return a tiny model without any layer of zeros, so that every layer affects the result."""
    network = NetworkConfig(widths=(8, 8), blocks=1, flow_width=4, revision=revision)
    metadata = ModelMetadata(network, scale, calibration=Calibration(1.3, 0.02), **fields)
    shapes, generator = jax.eval_shape(build_method(metadata).init, jax.random.key(0)), np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: generator.normal(0, 0.07, leaf.shape).astype(np.float32), shapes)
    return resmatch_jax.Model(metadata, params)


def run_graph(path, planes):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, {"raw": np.float32(planes)[:, None]})[0]


def assert_matches_prediction(outputs, result):
    for output, expected in zip(outputs, (result.mean, result.std), strict=True):
        np.testing.assert_allclose(output, expected, rtol=0, atol=1e-3 * np.ptp(expected))


def read_description(package):
    return yaml.safe_load(zipfile.Path(package, "rdf.yaml").read_bytes())


@pytest.fixture(scope="module")
def observed():
    return resmatch_jax.example_pair(seed=3, side=512)[0].read()


@pytest.fixture(scope="module", params=["general-2x", "widefield-2x"])
def shipped_export(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    main(["export", "--model", request.param, "--out", str(directory)])
    [graph], [package] = directory.glob("*.onnx"), directory.glob("*.zip")
    return resmatch_jax.load(request.param), graph, package


@requires_extra
def test_graph_matches_predict_for_each_plane_of_a_batch(shipped_export, observed):
    model, graph, _ = shipped_export
    planes = [observed, 0.2 * observed.T + 30_000]
    for plane, outputs in zip(planes, run_graph(graph, planes), strict=True):
        assert_matches_prediction(outputs, model.predict(plane))


@requires_extra
def test_constant_tile_stays_constant(shipped_export):
    [[mean, std]] = run_graph(shipped_export[1], np.full((1, 256, 256), 100))
    np.testing.assert_allclose([mean - 100, std], 0, atol=1e-3)


@requires_extra
def test_graph_runs_in_the_engine_of_deepimagej(shipped_export, observed, tmp_path):
    if not (python := os.environ.get("RESMATCH_ONNXRUNTIME_1_13_PYTHON")):
        pytest.skip("RESMATCH_ONNXRUNTIME_1_13_PYTHON is not set")
    model, graph, _ = shipped_export
    np.save(tmp_path / "input.npy", observed[None, None])
    subprocess.run([python, "-c", RUN_GRAPH, graph, "input.npy", "output.npy"], cwd=tmp_path, check=True)
    assert_matches_prediction(np.load(tmp_path / "output.npy")[0], model.predict(observed))


@requires_extra
def test_package_passes_bioimageio_test(shipped_export):
    summary = pytest.importorskip("bioimageio.core").test_model(shipped_export[2])
    assert summary.status == "passed", summary.format()


@requires_extra
@pytest.mark.parametrize(
    ("fields", "psf_fwhm"),
    [
        ({"scale": 3, "units": UNITS}, None),
        ({"scale": 1, "units": UNITS, "revision": 1}, None),
        ({"revision": 2}, None),
        ({"psf_fwhm_range": (1.0, 12.0)}, 14.0),
    ],
    ids=["fixed units", "revision 1", "revision 2", "binned"],
)
def test_other_models_match_predict(fields, psf_fwhm, observed, tmp_path):
    model, plane = make_random_model(**fields), 96 + observed[64:192, 64:192] / 40
    files = resmatch_jax.export_model(tmp_path, model=model, tile_size=128, psf_fwhm_pixels=psf_fwhm)
    expected = model.predict(plane, pixel_size=1, psf_fwhm=psf_fwhm, allow_mismatch=True)
    assert_matches_prediction(run_graph(files.graph, [plane])[0], expected)
    description, scale = read_description(files.package), model.description.scale
    input_axis, output_axis = (description[key][0]["axes"][-1] for key in ("inputs", "outputs"))
    assert input_axis["scale"] / output_axis["scale"] == output_axis["scale"] == scale
    assert 0 < output_axis["halo"] <= 32 * scale


@requires_extra
def test_package_has_the_card_and_outputs_follow_the_output_rule(tmp_path, capsys):
    directory, output_directory = tmp_path / "cells: µ #1", tmp_path / "out"
    make_random_model(revision=2).save(directory)
    (directory / "README.md").write_text("# Cells\n\nSee [the scores](../scores.md).")
    command = ["export", "--model", str(directory), "--out", str(output_directory), "--tile-size", "32"]
    graph, package = (output_directory / f"cells: µ #1.{extension}" for extension in ("onnx", "zip"))
    assert "SPDX" in run_failing_command(capsys, *command, "--license", "free")
    main(command)
    assert zipfile.Path(package, "README.md").read_text("utf-8").startswith("# Cells\n\nSee the scores.\n")

    modification_time = graph.stat().st_mtime_ns
    command += ["--authors", "no", "Ünal: [x]", "--license", "MIT"]
    assert "--overwrite" in run_failing_command(capsys, *command)
    main([*command, "--overwrite"])
    assert read_description(package)["authors"] == [{"name": "no"}, {"name": "Ünal: [x]"}]
    assert graph.stat().st_mtime_ns == modification_time

    graph.write_bytes(b"edited")
    assert "Move or delete it" in run_failing_command(capsys, *command, "--overwrite")
    assert graph.read_bytes() == b"edited"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tile-size", "250"], "--tile-size must be a multiple of"),
        (["--tile-size", "0"], "--tile-size must be a multiple of"),
        (["--psf-fwhm-pixels", "300"], "--psf-fwhm-pixels amounts to 300"),
        (["--authors", "a/b"], "--authors must be names"),
        (["--model", "missing"], "is not a model"),
    ],
)
def test_invalid_option_is_rejected(options, message, tmp_path, capsys):
    assert message in run_failing_command(capsys, "export", "--out", tmp_path, *options)
    assert not any(tmp_path.iterdir())


def test_other_network_is_rejected(tmp_path):
    metadata = dataclasses.replace(resmatch_jax.load().description, network=NetworkConfig("paper"))
    with pytest.raises(resmatch_jax.UserError, match="only 'fast' can be exported"):
        resmatch_jax.export_model(tmp_path, model=resmatch_jax.Model(metadata, {}))


def test_missing_extra_is_reported_with_its_install_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert 'pip install ".[export]"' in run_failing_command(capsys, "export", "--out", tmp_path)
