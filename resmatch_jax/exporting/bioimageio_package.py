"""The BioImage.IO package of an ONNX graph."""

import hashlib
import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tifffile
import yaml
from bioimageio.spec import InvalidDescr, ValidationContext, load_description
from bioimageio.spec.model.v0_5 import LicenseId

from resmatch_jax.errors import UserError
from resmatch_jax.exporting.posterior_graph import INPUT_NAME, OUTPUT_NAME, PosteriorGraph
from resmatch_jax.exporting.primitive_rules import OPSET_VERSION
from resmatch_jax.reporting.figures import Panel, encode_png, plot_image_grid

# Later revisions describe covers and documentation as mappings, where deepImageJ expects strings.
_FORMAT_VERSION = "0.5.5"
_MAX_NAME_LENGTH = 64
_COVER_DPI = 70  # keeps the cover below the recommended 500 kB


def make_package_name(model_name: str) -> str:
    """Return a name with the length and the characters that the format allows."""
    return f"resmatch {re.sub(r'[^A-Za-z0-9_+() -]', '_', model_name)}"[:_MAX_NAME_LENGTH].strip()


def validate_license(license_id: str) -> None:
    """Raise `UserError` unless the format accepts `license_id`."""
    try:
        LicenseId(license_id)
    except ValueError as error:
        raise UserError(
            f"--license '{license_id}' is not an SPDX license identifier. Pass one such as MIT or CC-BY-4.0."
        ) from error


def build_package(
    graph: PosteriorGraph, name: str, documentation: str, halo: int, authors: Sequence[str], license_id: str | None
) -> bytes:
    """Return the content of the zip archive, after validating its description.

    Args:
        graph: The weights and the test tensors.
        name: The result of `make_package_name`.
        documentation: The model card, as Markdown.
        halo: The border of a tile that is discarded, in input pixels.
        authors: The names of the model's authors.
        license_id: The SPDX identifier of the model's license, if it is known.
    """
    files = {"weights.onnx": graph.content, "README.md": documentation.encode(), "cover.png": _render_cover(graph)}
    for kind, tensor in (("input", graph.test_input), ("output", graph.test_output)):
        np.save(npy := io.BytesIO(), tensor)
        tifffile.imwrite(tiff := io.BytesIO(), tensor[0], imagej=True, metadata={"axes": "CYX"})
        files |= {f"test_{kind}.npy": npy.getvalue(), f"sample_{kind}.tif": tiff.getvalue()}
    description = {
        "type": "model",
        "format_version": _FORMAT_VERSION,
        "name": name,
        "authors": [{"name": author} for author in authors],
        **({"license": license_id} if license_id else {}),
        **_describe_model(graph, halo, files),
    }
    files["rdf.yaml"] = yaml.safe_dump(description, sort_keys=False, allow_unicode=True).encode()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for file_name, file_content in files.items():
            entry = zipfile.ZipInfo(file_name)
            entry.external_attr = 0o644 << 16  # by default, only the user who extracts a file can read it
            archive.writestr(entry, file_content, zipfile.ZIP_DEFLATED)
    with ValidationContext(log_warnings=False):
        loaded = load_description(zipfile.ZipFile(content))
    if isinstance(loaded, InvalidDescr):
        raise RuntimeError(f"The BioImage.IO description of '{name}' is invalid: {loaded.get_reason()}")
    return content.getvalue()


def _render_cover(graph: PosteriorGraph) -> bytes:
    mean, std = graph.test_output[0]
    panels = [
        Panel("input (simulated)", graph.test_input[0, 0]),
        Panel("posterior mean", mean),
        Panel("uncertainty (σ)", std, is_heatmap=True),
    ]
    return encode_png(plot_image_grid(panels, mean), _COVER_DPI)


def _describe_model(graph: PosteriorGraph, halo: int, files: Mapping[str, bytes]) -> dict[str, Any]:
    def describe_file(file_name: str) -> dict[str, str]:
        return {"source": file_name, "sha256": hashlib.sha256(files[file_name]).hexdigest()}

    def describe_tensor(kind: str, tensor_id: str, channel_names: list[str], axes: list[Any]) -> dict[str, Any]:
        return {
            "id": tensor_id,
            "axes": [{"type": "batch"}, {"type": "channel", "id": "channel", "channel_names": channel_names}, *axes],
            "data": {"type": "float32"},
            "test_tensor": describe_file(f"test_{kind}.npy"),
            "sample_tensor": describe_file(f"sample_{kind}.tif"),
        }

    size = graph.test_input.shape[-1]
    scale = graph.test_output.shape[-1] // size
    # The format defines the output's size as size · input scale / output scale, and deepImageJ computes it as
    # size · output scale. These scales, which have no unit, satisfy both.
    input_axes = [{"type": "space", "id": axis, "size": size, "scale": float(scale**2)} for axis in "yx"]
    output_axes = [
        {
            "type": "space",
            "id": axis,
            "size": {"tensor_id": INPUT_NAME, "axis_id": axis},
            "scale": float(scale),
            "halo": scale * halo,
        }
        for axis in "yx"
    ]
    return {
        "description": f"Restores a fluorescence image at {scale}× its size, with each pixel's standard deviation.",
        "documentation": "README.md",
        "covers": ["cover.png"],
        "tags": ["fluorescence-light-microscopy", "image-restoration", "uncertainty", "2d", "onnx"],
        "inputs": [describe_tensor("input", INPUT_NAME, ["intensity"], input_axes)],
        "outputs": [describe_tensor("output", OUTPUT_NAME, ["mean", "std"], output_axes)],
        "weights": {"onnx": describe_file("weights.onnx") | {"opset_version": OPSET_VERSION}},
        "config": {"bioimageio": {"reproducibility_tolerance": [{"absolute_tolerance": graph.tolerance}]}},
    }
