"""Sweeps over `isotropic`."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from resmatch_jax.config import PRESETS_DIRECTORY, apply_overrides, flatten_settings
from resmatch_jax.data.files import open_image, open_stack
from resmatch_jax.errors import UserError
from resmatch_jax.evaluation.metrics import psnr
from resmatch_jax.isotropic.config import IsotropicConfig, resolve_config
from resmatch_jax.isotropic.job import get_job_layout
from resmatch_jax.isotropic.restore import restore_isotropic
from resmatch_jax.optics.forward_operator import interpolate_planes
from resmatch_jax.storage.atomic import read_json
from resmatch_jax.storage.paths import as_path
from resmatch_jax.sweeps.workflow import Settings, Text, Workflow
from resmatch_jax.training.config import PositiveFloat

_VoxelSize = tuple[PositiveFloat, PositiveFloat, PositiveFloat]
# Columns of the table, and their keys in each channel of `isotropic.json`.
_SUMMARY_KEYS = {
    "lateral_psnr": "lateral_track.restored.psnr",
    "lateral_interpolation_psnr": "lateral_track.interpolated.psnr",
    "lateral_ssim": "lateral_track.restored.ssim",
    "feature_fwhm_z_um": "feature_fwhm_um.after.z",
    "feature_fwhm_x_um": "feature_fwhm_um.after.x",
}


class IsotropicWorkflow(Workflow):
    """Restores a stack, and scores it on its held-out lateral slices and against a ground-truth volume."""

    name: str = "isotropic"
    defaults = IsotropicConfig()
    presets = PRESETS_DIRECTORY / "isotropic"
    layout = get_job_layout("isotropic")
    argument_types = dict.fromkeys(("stack", "axes", "psf", "config"), Text) | {
        "voxel": _VoxelSize,
        "psf_voxel": _VoxelSize,
    }
    evaluation_types = dict.fromkeys(("target", "axes"), Text)
    required_evaluation_keys = ("target",)
    validation_score = ("lateral_psnr", 1)
    validation_settings = ("psf.", "prior.", "pairs.source", "pairs.megavoxels", "pairs.held_out")

    def resolve_config(self, arguments: Settings, settings: Settings) -> IsotropicConfig:
        if not arguments.get("stack"):
            raise UserError("there is no stack to restore. Put 'stack:' under 'isotropic:'.")
        return apply_overrides(resolve_config(arguments.get("config"), {}), settings)

    def list_data_paths(self, arguments: Settings) -> list[Path]:
        return [as_path(arguments[name]) for name in ("stack", "psf", "target") if arguments.get(name)]

    def run_job(self, directory: Path, arguments: Settings, settings: Settings) -> None:
        restore_isotropic(out=directory, **{**arguments, "config": self.resolve_config(arguments, settings)})

    def compute_scores(self, directory: Path, arguments: Settings, evaluation: Settings) -> dict[str, Any]:
        summary = read_json(directory / "isotropic.json")
        channels = [dict(flatten_settings(channel)) for channel in summary["channels"]]
        scores = {
            column: float(np.array([channel.get(key) for channel in channels], float).mean())
            for column, key in _SUMMARY_KEYS.items()
        }
        return (
            _score_against_target(directory, arguments, evaluation, summary["z_ratio"]) if evaluation else {}
        ) | scores


def _score_against_target(
    directory: Path, arguments: Settings, evaluation: Settings, z_ratio: float
) -> dict[str, float]:
    """Return the PSNR of the restored and of the interpolated volume, averaged over channels and time points."""
    volume = open_image(next(iter(directory.glob("*_isotropic.tif"))))
    stack = open_stack(arguments["stack"], axes=arguments.get("axes"))
    target = open_stack(evaluation["target"], axes=evaluation.get("axes"))
    if any(target.get_size(axis) != volume.get_size(axis) for axis in "TCZYX"):
        raise UserError(
            f"{target.source} is {target.axes} {target.shape}, and the restored volume is {volume.axes} "
            f"{volume.shape}. Specify a target on the same grid under 'evaluate:'."
        )
    depths, scores = z_ratio * np.arange(stack.get_size("Z")), []
    for time, channel in itertools.product(range(volume.get_size("T")), range(volume.get_size("C"))):
        acquired, restored, truth = (image.read(T=time, C=channel) for image in (stack, volume, target))
        scores.append((psnr(restored, truth), psnr(interpolate_planes(acquired, depths, len(truth)), truth)))
    return dict(zip(("psnr", "interpolation_psnr"), np.mean(scores, axis=0).tolist(), strict=True))
