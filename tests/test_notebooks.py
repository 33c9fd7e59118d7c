"""Execute the notebooks in one Jupyter kernel, with reduced budgets and a fake `google.colab`.

`.ci/run` also runs this file in an environment that has Colab's packages but not this one, and sets
RESMATCH_PACKAGE_SOURCE. The first install cell then runs pip, and the kernel is never restarted.
"""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = {path.stem: nbformat.read(path, 4) for path in sorted((ROOT / "colab").glob("*.ipynb"))}
INSTALL_CELL = NOTEBOOKS["1_restore_images"].cells[1].source
FORM_VALUES = {
    "package_source": os.environ.get("RESMATCH_PACKAGE_SOURCE", ""),
    "use_google_drive": True,
    "minutes": 0.02,
    "step_count": 1,
    "image_size": 64,
    "score_test_set": True,
    "score_published_samples": True,
}

# The imports are those of Colab's kernel, and those that a user's earlier cell may have made.
START_FAKE_COLAB = """
import functools, os, sys, types
import flax, jax, matplotlib.pyplot, numpy, PIL.Image, requests, tifffile

drive = types.SimpleNamespace(mount=functools.partial(os.makedirs, exist_ok=True))
sys.modules["google.colab"] = types.SimpleNamespace(drive=drive)
"""
REDUCE_BUDGETS = """
from functools import partial

resmatch_jax.estimate_psf = partial(resmatch_jax.estimate_psf, sfe_steps=2)
resmatch_jax.restore_isotropic = partial(resmatch_jax.restore_isotropic, megavoxels=0.2, most_iterations=2)
resmatch_jax.simulate_stack = partial(resmatch_jax.simulate_stack, shape=(12, 64, 64))
"""
# Compiling the shipped network and calibrating take most of the time, and the other notebooks do both.
USE_TINY_MODELS = f"""
from functools import partial

resmatch_jax.load = partial(resmatch_jax.load, {str(ROOT / "tests/superres/stored/version-2/run")!r})
resmatch_jax.train = partial(resmatch_jax.train, widths=[4], validations=1, calibration_crops=0)
"""
# This runs after the install cell, so the repository does not shadow the package that pip installed.
START_FAKE_SERVER = f"""
import pytest
sys.path.insert(0, {str(ROOT)!r})
from tests.published.fakes import serve_fake_dataset

fake_server = serve_fake_dataset(Path("served"), pytest.MonkeyPatch())
fake_server.__enter__()
"""


def fill_form(source, **values):
    for name, value in values.items():
        source = re.sub(rf"(?m)^{name} = .*(?=# @param)", f"{name} = {value!r}".replace("\\", "\\\\"), source)
    return source


@pytest.fixture(scope="module")
def run_cell(tmp_path_factory):
    """A function that executes source code in the kernel and returns the cell's outputs."""
    nbclient = pytest.importorskip("nbclient")
    directory, cell = tmp_path_factory.mktemp("content"), nbformat.v4.new_code_cell()
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(cells=[cell]), startup_timeout=300)
    # With an empty directory of backbones, LPIPS and FID download nothing.
    environment = os.environ | {"IPYTHONDIR": str(directory), "RESMATCH_BACKBONES": str(directory)}

    def execute_source(source):
        cell.source = fill_form(source, **FORM_VALUES).replace("/content/", f"{directory.as_posix()}/")
        return client.execute_cell(cell, 0).outputs

    with client.setup_kernel(cwd=str(directory), env=environment):
        execute_source(START_FAKE_COLAB)
        yield execute_source


@pytest.mark.skipif(not FORM_VALUES["package_source"], reason="the notebooks run in .ci/test-colab")
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook_runs_and_displays_an_image(name, run_cell):
    nbformat.validate(NOTEBOOKS[name])
    install_cell, *cells = (cell.source for cell in NOTEBOOKS[name].cells if cell.cell_type == "code")
    assert install_cell == INSTALL_CELL
    setup_cell = {"4_reproduce_the_paper": START_FAKE_SERVER, "5_use_the_library": USE_TINY_MODELS}.get(
        name, REDUCE_BUDGETS
    )
    outputs = [output for source in ("%reset -f", install_cell, setup_cell, *cells) for output in run_cell(source)]
    displayed = [output.get("data", {}) for output in outputs]
    assert any("image/png" in data or "data:image/png" in data.get("text/html", "") for data in displayed)
    lines = [line for output in outputs for line in output.get("text", "").splitlines()]
    assert not [line for line in lines if "warning" in line.lower() and not line.startswith("WARNING:resmatch_jax")]


@pytest.fixture
def run_install_cell(tmp_path, monkeypatch):
    """A function that executes the install cell with a failing fake pip, and returns the error's message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [])

    def run_fake_pip(command, **_):
        assert command[:4] == [sys.executable, "-m", "pip", "install"]
        return subprocess.CompletedProcess(command, 1, stderr=command[-1])

    def execute_install_cell(package_source):
        with pytest.raises((ValueError, RuntimeError)) as error:
            exec(fill_form(INSTALL_CELL, package_source=package_source), {})
        return str(error.value)

    monkeypatch.setattr(subprocess, "run", run_fake_pip)
    return execute_install_cell


@pytest.mark.parametrize(
    ("package_source", "expected_url"),
    [
        (" https://localhost/lab/code ", "git+https://localhost/lab/code"),
        ("git+https://localhost/lab/code.git@main", "git+https://localhost/lab/code.git@main"),
        ("https://localhost/resmatch_jax.whl", "https://localhost/resmatch_jax.whl"),
        ("https://localhost/a ; b $(c)", "git+https://localhost/a%20%3B%20b%20%24%28c%29"),
        ("my clone; #2", "{directory}/my%20clone%3B%20%232"),
    ],
)
def test_package_source_becomes_one_pip_requirement(package_source, expected_url, run_install_cell, tmp_path):
    (tmp_path / "my clone; #2").mkdir()
    requirement = run_install_cell(package_source).splitlines()[-1]
    assert requirement == f"resmatch-jax[formats] @ {expected_url.format(directory=tmp_path.resolve().as_uri())}"


@pytest.mark.parametrize(("package_source", "cause"), [("", "is empty"), ("--upgrade", "'--upgrade' does not exist")])
def test_invalid_package_source_is_explained(package_source, cause, run_install_cell):
    assert run_install_cell(package_source).startswith(f"package_source {cause}. Enter")
