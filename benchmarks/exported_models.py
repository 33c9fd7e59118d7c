"""Exported models on real images, against `Model.predict`. It requires the export extra and bioimageio.core."""

import tempfile
from pathlib import Path

import bioimageio.core
import numpy as np
import onnxruntime

import resmatch_jax
from benchmarks.common import build_argument_parser, format_markdown_table
from resmatch_jax.exporting.export_model import ExportedFiles

IMAGE_NAMES = ("er/widefield.tif", "factin/widefield_06.tif", "mt/widefield_01.tif")
TILE_SIZE, TILED_SIZE, TILED_MARGIN = 256, 448, 128  # the margin is in result pixels


def run_tiled_package(package: Path, plane: np.ndarray) -> np.ndarray:
    """Return the mean and σ of `plane`, which bioimageio.core pads and tiles with the package's halo."""
    sample = bioimageio.core.predict(model=package, inputs={"raw": plane[None, None]}, blocksize_parameter=0)
    return np.asarray(sample.members["posterior"].data)[0]


def measure_differences(model: resmatch_jax.Model, files: ExportedFiles, plane: np.ndarray) -> list[float]:
    """Return the values of the table's columns. Tiled results exclude the margin, where the paddings differ."""
    tile, image = plane[:TILE_SIZE, :TILE_SIZE], plane[:TILED_SIZE, :TILED_SIZE]
    result = model.predict(tile)
    [outputs] = onnxruntime.InferenceSession(files.graph).run(None, {"raw": tile[None, None]})
    pairs = zip(outputs[0], (result.mean, result.std), strict=True)
    tile_error = max(abs(actual - expected).max() / np.ptp(expected) for actual, expected in pairs)
    (mean, std), result = run_tiled_package(files.package, image), model.predict(image)
    interior = (slice(TILED_MARGIN, -TILED_MARGIN),) * 2
    error = (mean - result.mean)[interior] / np.ptp(result.mean)
    return [tile_error, np.sqrt(np.mean(error**2)), abs(error).max(), np.median(abs(std / result.std - 1)[interior])]


def main() -> None:
    data_directory = build_argument_parser(__doc__).parse_args().data
    planes = [resmatch_jax.open_image(data_directory / "biosr-real" / name).read() for name in IMAGE_NAMES]
    table = [["model", "one tile: maximum", "tiled mean: RMS", "tiled mean: maximum", "tiled σ: median"]]
    for name in resmatch_jax.list_shipped_models():
        model = resmatch_jax.load(name)
        with tempfile.TemporaryDirectory() as directory:
            files = resmatch_jax.export_model(directory, model=model)
            tile_error, *others = np.max([measure_differences(model, files, plane) for plane in planes], axis=0)
        table.append([f"`{name}`", f"{tile_error:.0e}", *(f"{100 * value:.2g}%" for value in others)])
    print(format_markdown_table(table))


if __name__ == "__main__":
    main()
