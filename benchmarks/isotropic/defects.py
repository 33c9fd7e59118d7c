"""Measures how padding, hot pixels, an aggregate and saturation change a blind restoration away from the defect.

python benchmarks/isotropic/defects.py [NAME...]
"""

import sys

import numpy as np
from scipy import ndimage
from stacks import LATERAL_FWHM, PIXEL_UM, TWO_PHOTON, Z_RATIO, simulate_stack_and_truth

from resmatch_jax import restore_isotropic
from resmatch_jax.evaluation.metrics import psnr
from resmatch_jax.optics.pupil import make_psf_with_fwhm

SETTINGS = {"axes": "ZYX", "voxel": (Z_RATIO * PIXEL_UM, PIXEL_UM, PIXEL_UM), "steps": 200, "megavoxels": 1}
EXCLUDED_BOX_SHAPE = (21, 13, 13)  # Voxels with a changed voxel in this box around them are not scored.


def make_defective_stacks(stack: np.ndarray) -> dict[str, np.ndarray]:
    z, y, x = np.indices(stack.shape)
    aggregate = 30_000 * np.exp(-(((z - 10) / 2) ** 2 + ((y - 70) / 3) ** 2 + ((x - 30) / 3) ** 2) / 2)
    return {
        "deskewed": stack * np.clip(np.minimum(x - 1.7 * z, 1.7 * z + 85 - x), 0, 1),
        "zero_border": stack * ((y >= 10) & (x < 110)),
        "dropped_plane": stack * (z != 9),
        "hot_pixels": np.where((y % 40 == 30) & (x == 30), 4000, stack),
        "aggregate": stack + np.random.default_rng(0).poisson(aggregate),
        "saturated": np.minimum(stack, np.percentile(stack, 99.8)),
    }


def main(names: list[str]) -> None:
    psf = make_psf_with_fwhm(TWO_PHOTON, 4 * LATERAL_FWHM, LATERAL_FWHM)
    stack, truth = simulate_stack_and_truth(2, psf, shape=(24, 96, 128))
    defective_stacks, clean = make_defective_stacks(stack), restore_isotropic(stack, **SETTINGS)
    for name in names or defective_stacks:
        result = restore_isotropic(defective_stacks[name], **SETTINGS)
        is_changed = (defective_stacks[name] != stack)[np.rint(np.arange(len(truth)) / Z_RATIO).astype(int)]
        mask = ~ndimage.maximum_filter(is_changed, EXCLUDED_BOX_SHAPE)
        psnr_change = psnr(result.volume[mask], truth[mask]) - psnr(clean.volume[mask], truth[mask])
        std_ratio = np.median(result.std[mask]) / np.median(clean.std[mask])
        actual, expected = (run.summary["channels"][0]["psf"] for run in (result, clean))
        axial, lateral = (actual[key] / expected[key] - 1 for key in ("fwhm_axial_um", "fwhm_lateral_um"))
        print(f"{name}: {psnr_change:+.2f} dB, σ ×{std_ratio:.2f}, FWHM {axial:+.1%} and {lateral:+.1%}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
