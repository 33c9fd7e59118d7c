"""The documentation of an exported model."""

import re

from resmatch_jax.artifacts.model_directory import resolve_model_path
from resmatch_jax.storage.paths import PathLike
from resmatch_jax.superres.model import Model


def read_model_card(name_or_directory: PathLike) -> str:
    """Return the model's README.md, if any, without its relative links, which would be broken in a package."""
    path = resolve_model_path(name_or_directory) / "README.md"
    text = path.read_bytes().decode(errors="replace") if path.exists() else ""
    return re.sub(r"!?\[([^][]*)\]\((?!https?:|#)[^()]*\)", r"\1", text)


def render_documentation(
    model: Model, title: str, card: str, size: int, halo: int, psf_fwhm_pixels: float | None
) -> str:
    """Return the Markdown of `card`, followed by the graph's interface and limits. `halo` is in input pixels."""
    metadata = model.description
    result_size, (offset_y, offset_x) = metadata.scale * size, metadata.offset
    rows = {
        "input": f"raw float32 pixels of one channel, of shape (batch, 1, {size}, {size}). Do not normalize them",
        "output": f"shape (batch, 2, {result_size}, {result_size}): the posterior mean and its standard deviation σ",
        "output units": "those of the training targets" if metadata.units else "those of the input",
        "grid": f"input pixel (y, x) is at output pixel {metadata.scale}·(y, x) + ({offset_y:g}, {offset_x:g})",
        "halo": f"{halo} input pixels",
        "pixel size": "{:.4g} to {:.4g} µm".format(*metadata.pixel_sizes) if metadata.pixel_sizes else "any",
        "model fingerprint": f"`{model.fingerprint}`",
    }
    if metadata.units:
        rows["mean input intensity"] = "{:.4g} to {:.4g}".format(*metadata.units.input_means)
    elif not model.get_method().is_equivariant:
        rows["tiling"] = "each tile is standardized by its own statistics, so a tiled image can have visible seams"
    if psf_fwhm_pixels:
        rows["PSF width (FWHM)"] = f"{psf_fwhm_pixels:g} input pixels"
    table = "\n".join(f"| {name} | {value} |" for name, value in rows.items())
    return f"""{card.strip() or f"# {title}"}

## The ONNX graph

| | |
|---|---|
{table}

Unlike `resmatch predict`, the graph draws no samples, does not check the pixel size or the intensities, and does not
detect padding, hot pixels or saturation. The errors of neighboring pixels are correlated, so σ cannot be summed over
a region.

## Validation

The test input is a simulated cell, and the test output is the result of the JAX model for it. They show that a runtime
reproduces the model, not that the model suits a specimen. Compare the mean with reference images of your own: about
95% of their pixels should be within 1.96 σ of it.
"""
