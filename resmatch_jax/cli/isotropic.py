"""The commands for 3D stacks."""

import logging
from argparse import ArgumentParser
from typing import Any

import resmatch_jax
from resmatch_jax.cli.command import (
    Command,
    add_axes_argument,
    add_backbone_arguments,
    add_out_argument,
    add_seed_argument,
)


def _add_stack_arguments(parser: ArgumentParser) -> None:
    voxel_options: dict[str, Any] = {"nargs": 3, "type": float, "metavar": ("Z", "Y", "X")}
    parser.add_argument("stack", metavar="STACK", help="a z stack, or a directory of its slices")
    add_out_argument(parser)
    parser.add_argument("--voxel", help="the voxel size in µm, in place of the file's", **voxel_options)
    add_axes_argument(parser)
    parser.add_argument("--psf", metavar="FILE", help="a stack of beads, or a PSF, in place of the estimate")
    parser.add_argument("--psf-voxel", help="the voxel size of --psf in µm, in place of the file's", **voxel_options)
    parser.add_argument("--config", metavar="NAME|FILE", help="microfm (the paper's pipeline), or a YAML file")
    add_seed_argument(parser)


def _add_isotropic_arguments(parser: ArgumentParser) -> None:
    _add_stack_arguments(parser)
    parser.add_argument("--model", metavar="DIR", help="the model/ directory of another stack from this microscope")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, metavar="M", help="the time budget of the whole command (default 5)")
    budget.add_argument("--steps", type=int, metavar="N", help="a fixed number of training steps")
    parser.add_argument("--dtype", metavar="uint16", help="the pixel type of the volume (default float32)")
    parser.add_argument("--niqe-model", metavar="FILE", help="NIQE's parameters (.mat or .npz), to report NIQE")
    add_backbone_arguments(parser)


def _enable_stage_logging() -> None:
    logging.getLogger("resmatch_jax.isotropic").setLevel(logging.INFO)


def _run_psf(**arguments: Any) -> None:
    from resmatch_jax.isotropic.reports.summary import format_psf_summary  # slow to import

    _enable_stage_logging()
    for index, channel in enumerate(resmatch_jax.estimate_psf(**arguments).channels):
        print(f"Channel {index}: {format_psf_summary(channel.summary)}.")
    print(f"Open {arguments['out']}/psf.png.")


def _run_isotropic(**arguments: Any) -> None:
    _enable_stage_logging()
    result = resmatch_jax.restore_isotropic(**arguments)
    print(f"Wrote {result.image.source}. Open {arguments['out']}/report.html.")


COMMANDS = [
    Command(
        "psf", "Estimate a microscope's PSF from a z stack.", _add_stack_arguments, _run_psf, accepts_overrides=True
    ),
    Command(
        "isotropic",
        "Restore a z stack to the same resolution along z as along x.",
        _add_isotropic_arguments,
        _run_isotropic,
        accepts_overrides=True,
    ),
]
