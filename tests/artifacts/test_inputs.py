import numpy as np
import pytest

from resmatch_jax.artifacts.inputs import list_inputs
from resmatch_jax.artifacts.provenance import sign_provenance
from resmatch_jax.data.writers import write_image
from resmatch_jax.errors import UserError

PROVENANCE = {
    "a.tif": None,
    "simulated.tif": sign_provenance({"microscope": ""}),
    "user_mean.tif": {"model": "mine"},
    "renamed.zarr": sign_provenance({"model": "0123"}),
    "stack_isotropic.tif": {"stack": [], "measured_psf": None, "model": None},
}


def write_images(directory, names):
    for name in names:
        write_image(directory / name, np.zeros((2, 2)), "YX", provenance=PROVENANCE[name])


def test_results_are_omitted_by_provenance(tmp_path):
    write_images(tmp_path, PROVENANCE)
    for sources in (tmp_path, sorted(tmp_path.iterdir())):
        assert [entry.stem for entry in list_inputs(sources)] == ["a", "simulated", "user_mean"]


def test_result_is_input_only_when_passed_alone_by_name(tmp_path):
    write_images(tmp_path, ["renamed.zarr"])
    with pytest.raises(UserError, match=r"contains only results.*by its file name"):
        list_inputs(tmp_path)
    assert [entry.stem for entry in list_inputs(tmp_path / "renamed.zarr")] == ["renamed"]
