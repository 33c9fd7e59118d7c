"""The `demo` command: the default model on a simulated cell."""

import numpy as np

from resmatch_jax.artifacts.outputs import is_output_current, write_output
from resmatch_jax.artifacts.provenance import sign_provenance
from resmatch_jax.data.files import open_image
from resmatch_jax.data.image import Image
from resmatch_jax.data.writers import write_image
from resmatch_jax.optics import formation
from resmatch_jax.optics.phantoms import generate_cell_phantom
from resmatch_jax.reporting.figures import Panel, encode_png, plot_image_grid
from resmatch_jax.storage.paths import PathLike, as_path
from resmatch_jax.superres.predict import predict
from resmatch_jax.superres.result import Result
from resmatch_jax.superres.simulate import simulate

_PIXEL_SIZE = 0.0313  # µm, of the target
_PSF_FWHM = 0.194  # µm, of the input


def example_pair(seed: int = 0, side: int = 768) -> tuple[Image, Image]:
    """Simulate a noisy widefield image of a cell, and the default model's target for it.

    Args:
        seed: Selects the cell.
        side: The target's size in pixels, which is even.

    Returns:
        The input, of shape (side / 2, side / 2), and the noise-free image under a PSF of half the width, of shape
        (side, side). Both have their pixel sizes.
    """
    specimen = Image(1000 * generate_cell_phantom(side, seed), "YX", dict.fromkeys("YX", _PIXEL_SIZE))
    observed = np.asarray(simulate(specimen, psf_fwhm=_PSF_FWHM, haze=0, photons=20))
    margin = 32
    padded = np.pad(specimen.read(), margin, "reflect")
    transfer = formation.compute_psf_transfer(
        formation.compute_radial_frequencies(padded.shape) / _PIXEL_SIZE, _PSF_FWHM / 2
    )
    truth = np.asarray(formation.blur_image(padded, transfer))[margin:-margin, margin:-margin]  # type: ignore[arg-type]
    return Image(observed, "YX", dict.fromkeys("YX", 2 * _PIXEL_SIZE)), Image(truth, "YX", specimen.voxel_size)


def demo(out: PathLike = "demo") -> Result:
    """Restore `example_pair`, and write the input, the truth, the results and `demo.png`.

    Args:
        out: The output directory. Earlier outputs of the demo are replaced, and other files never are.

    Returns:
        The restored image, with two samples.
    """
    directory, provenance = as_path(out), sign_provenance({"specimen": "cell"})
    observed, truth = example_pair()
    for name, image in (("demo_truth.tif", truth), ("demo.tif", observed)):
        if not is_output_current(directory / name, provenance, (), overwrite=True):
            write_image(directory / name, image.read(), image.axes, image.voxel_size, provenance=provenance)
    predict(directory / "demo.tif", directory, samples=2, overwrite=True)

    mean, std, samples = (open_image(directory / f"demo_{kind}.tif").read() for kind in ("mean", "std", "samples"))
    panels = [
        Panel("widefield input (simulated)", observed.read()),
        Panel("posterior mean", mean, range_reference=truth.read()),
        Panel("one sample", samples[0], range_reference=truth.read()),
        Panel("truth", truth.read()),
        Panel("uncertainty (σ)", std, is_heatmap=True),
    ]
    write_output(directory / "demo.png", encode_png(plot_image_grid(panels, mean, _PIXEL_SIZE)), provenance)
    return Result(mean, std, samples, "YX", truth.voxel_size, observed)
