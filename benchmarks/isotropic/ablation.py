"""Ablates MicroFM's components on a small simulated stack, with a blind PSF and equal step counts.

python benchmarks/isotropic/ablation.py [NAME...]
"""

import sys
import time

from stacks import LATERAL_FWHM, PIXEL_UM, TWO_PHOTON, Z_RATIO, interpolate_cubic, simulate_stack_and_truth

from resmatch_jax import restore_isotropic
from resmatch_jax.evaluation.metrics import psnr
from resmatch_jax.optics.pupil import make_psf_with_fwhm

COMMON_SETTINGS = {"training.steps": 400, "megavoxels": 2.5}
FLOW_SETTINGS = {"objective": "consistency", "prior_weight": 0.5}
ABLATIONS = {
    "default": {},
    "no_prior": {"kind": "none", "slices": 0},
    "0_slices": {"slices": 0},
    "4_slices": {"slices": 4},
    "8_slices": {"slices": 8},
    "merged_slices": {"merged": True},
    "gaussian_kernels": {"kernels": "gaussian"},
    "flow": FLOW_SETTINGS,
    "flow_from_noise": FLOW_SETTINGS | {"start": "noise"},
    "slice_pairs": {"source": "slices"},
    "implicit_field": {"kind": "implicit", "field_steps": 400, "megavoxels": 1},
}


def main(names: list[str]) -> None:
    stack, truth = simulate_stack_and_truth(
        1, make_psf_with_fwhm(TWO_PHOTON, 4 * LATERAL_FWHM, LATERAL_FWHM), shape=(24, 112, 112)
    )
    print(f"cubic interpolation: {psnr(interpolate_cubic(stack), truth):.2f} dB")
    for name in names or ABLATIONS:
        start_time = time.time()
        result = restore_isotropic(
            stack, axes="ZYX", voxel=(Z_RATIO * PIXEL_UM, PIXEL_UM, PIXEL_UM), **COMMON_SETTINGS | ABLATIONS[name]
        )
        print(f"{name}: {psnr(result.volume, truth):.2f} dB in {time.time() - start_time:.0f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
