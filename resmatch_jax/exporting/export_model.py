"""The `export` command."""

import hashlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from resmatch_jax.artifacts.outputs import OutputGroup, write_output
from resmatch_jax.errors import UserError
from resmatch_jax.exporting.model_card import read_model_card, render_documentation
from resmatch_jax.storage.paths import PathLike, as_path
from resmatch_jax.superres.model import DEFAULT_MODEL, Model, load
from resmatch_jax.superres.prediction.input_validation import choose_binning, validate_psf_fwhm

MAX_TILE_SIZE = 2048
_REQUIRED_PACKAGES = {"onnx": "onnx", "onnxruntime": "onnxruntime", "bioimageio": "bioimageio.spec"}  # by module


class ExportedFiles(NamedTuple):
    """The paths of the ONNX graph and of the BioImage.IO package."""

    graph: Path
    package: Path


def export_model(
    out: PathLike,
    *,
    model: PathLike | Model | None = None,
    tile_size: int = 256,
    psf_fwhm_pixels: float | None = None,
    authors: Sequence[str] = (),
    license: str | None = None,
    overwrite: bool = False,
) -> ExportedFiles:
    """Write a `fast` model as NAME.onnx and as the BioImage.IO package NAME.zip. It requires the `export` extra.

    The graph maps raw float32 pixels of shape (batch, 1, tile_size, tile_size) to the posterior mean and the
    calibrated σ, of shape (batch, 2, scale·tile_size, scale·tile_size).

    Args:
        out: The output directory.
        model: A model, its directory or its name. The package includes the README.md of a directory or a name.
        tile_size: The input's height and width in pixels. The package's halo is at most a quarter of it.
        psf_fwhm_pixels: The PSF's width in input pixels, if it is known. It becomes a constant of the graph.
        authors: The names of the model's authors.
        license: The SPDX identifier of the model's license.
        overwrite: Whether to replace an earlier export that has another model or other options.

    Returns:
        The paths of the two files.

    Raises:
        UserError: If the extra is missing, the model is not `fast`, or an option or the output directory is invalid.
    """
    loaded = load(model)
    if (network_name := loaded.description.network.name) != "fast":
        raise UserError(
            f"{loaded.name}: the network is '{network_name}', and only 'fast' can be exported. "
            "Train a model with --config fast, or export a shipped one."
        )
    halo = _choose_halo(loaded, tile_size, psf_fwhm_pixels)
    authors = [authors] if isinstance(authors, str) else list(authors)
    if not all(author.strip() and not {"/", "\\"} & set(author) for author in authors):
        raise UserError(f"--authors must be names without slashes, got {authors}. Pass each name in quotes.")
    if missing := [name for module, name in _REQUIRED_PACKAGES.items() if not importlib.util.find_spec(module)]:
        raise UserError(
            f"exporting requires {', '.join(missing)}. Run: pip install {' '.join(missing)} "
            '(or, in a clone of the repository: pip install ".[export]").'
        )
    from resmatch_jax.exporting.bioimageio_package import build_package, make_package_name, validate_license
    from resmatch_jax.exporting.posterior_graph import build_posterior_graph

    if license is not None:
        validate_license(license)
    card = "" if isinstance(model, Model) else read_model_card(model or DEFAULT_MODEL)
    files = ExportedFiles(*(as_path(out) / f"{loaded.name}.{extension}" for extension in ("onnx", "zip")))
    identity = {"model": loaded.fingerprint, "tile_size": tile_size, "psf_fwhm_pixels": psf_fwhm_pixels}
    credit = {"authors": authors, "license": license, "model_card": hashlib.sha256(card.encode()).hexdigest()}
    outputs = {files.graph: identity, files.package: identity | credit}
    with OutputGroup(as_path(out) / loaded.name, outputs, overwrite=overwrite).acquire_plan() as plan:
        if plan.pending:
            graph, name = build_posterior_graph(loaded, tile_size, psf_fwhm_pixels), make_package_name(loaded.name)
            documentation = render_documentation(loaded, name, card, tile_size, halo, psf_fwhm_pixels)
            package = build_package(graph, name, documentation, halo, authors, license)
            for path in plan.pending:
                write_output(path, graph.content if path == files.graph else package, outputs[path])
    return files


def _choose_halo(model: Model, tile_size: int, psf_fwhm_pixels: float | None) -> int:
    """Validate the options, and return the network's halo in input pixels, limited to a quarter of the tile."""
    binning = choose_binning(validate_psf_fwhm(model.description, psf_fwhm_pixels, "--psf-fwhm-pixels"))
    tiling = model.get_method("float32", binning).get_tiling_spec(0)
    min_size = 4 * tiling.alignment
    if not isinstance(tile_size, int) or tile_size % tiling.alignment or not min_size <= tile_size <= MAX_TILE_SIZE:
        raise UserError(
            f"--tile-size must be a multiple of {tiling.alignment} from {min_size} to {MAX_TILE_SIZE} for the model "
            f"{model.name}, got {tile_size}."
        )
    return min(tiling.halo, tile_size // min_size * tiling.alignment)
