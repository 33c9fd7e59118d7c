"""The super-resolution commands."""

import logging
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

import resmatch_jax
from resmatch_jax.cli.command import (
    Command,
    add_axes_argument,
    add_backbone_arguments,
    add_out_argument,
    add_seed_argument,
)
from resmatch_jax.errors import UserError
from resmatch_jax.superres.prediction.summary import BatchPredictionError

DEFAULT_PREVIEW_COUNT = 8
_OVERWRITE_HELP = "replace earlier results that differ; other files are never replaced"


def _add_image_arguments(parser: ArgumentParser, owner: str = "the inputs'") -> None:
    add_axes_argument(parser)
    parser.add_argument("--pixel-size", type=float, metavar="UM", help=f"{owner} pixel size; overrides the files'")


def _add_model_arguments(parser: ArgumentParser, required: bool = False, allow_multiple: bool = False) -> None:
    nargs: dict[str, Any] = {"nargs": "+"} if allow_multiple else {}
    model_help = "a run directory, or the name of a shipped model" + (
        "; several are compared" if allow_multiple else ""
    )
    parser.add_argument("--model", required=required, metavar="NAME|DIR", help=model_help, **nargs)
    parser.add_argument("--steps", type=int, metavar="T", help="Euler steps (default: the model's)", **nargs)
    parser.add_argument(
        "--moment-samples", type=int, metavar="N", help="samples that a paper model averages (default 50)"
    )
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], help="the compute dtype (default auto)")
    parser.add_argument(
        "--allow-mismatch", action="store_true", help="accept inputs that differ from the training data"
    )
    parser.add_argument(
        "--psf-fwhm", type=float, metavar="UM", help="the PSF's width, if known; required if it exceeds 12 pixels"
    )
    add_seed_argument(parser)
    _add_image_arguments(parser)


def _add_pair_arguments(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument("--input", nargs="+", required=required, metavar="DIR", help="the degraded images")
    parser.add_argument(
        "--target", nargs="+", required=required, metavar="DIR", help="the targets, with the same names"
    )


def _add_demo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="the output directory (default: demo)")
    parser.add_argument("--volume", action="store_true", help="make a simulated z stack isotropic instead")


def _run_demo(out: str = "demo", volume: bool = False) -> None:
    if volume:
        before, after = resmatch_jax.demo_volume(out).summary["psnr"].values()
        print(f"Restored a simulated stack, from {before:.1f} dB to {after:.1f} dB. Open {out}/report.html.")
    else:
        resmatch_jax.demo(out)
        print(f"Restored a simulated specimen. Open {out}/demo.png, or the TIFFs beside it.")


def _add_predict_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="image files, or directories of them")
    add_out_argument(parser)
    parser.add_argument("--samples", type=int, metavar="N", help="also write N posterior samples")
    parser.add_argument("--channel", nargs="+", metavar="C", help="the channels to restore: indices from 0, or names")
    _add_model_arguments(parser)
    parser.add_argument("--tile", type=int, metavar="N", help="the tile size in input pixels; smaller saves memory")
    parser.add_argument("--dtype", metavar="uint16", help="the type of the mean and the samples (default float32)")
    parser.add_argument("--format", choices=["tif", "zarr"], help="TIFF (the default) or OME-Zarr")
    parser.add_argument("--overwrite", action="store_true", help=_OVERWRITE_HELP)
    parser.add_argument(
        "--previews", type=int, metavar="N", help=f"write a PNG for up to N images (default {DEFAULT_PREVIEW_COUNT})"
    )
    parser.add_argument("--two-plane", action="store_true", help="the files are the paper's (target, input) pairs")
    parser.add_argument("--shard", nargs=2, type=int, metavar=("K", "N"), help="restore only shard K (from 0) of N")


def _run_predict(previews: int = DEFAULT_PREVIEW_COUNT, **arguments: Any) -> None:
    if "shard" not in arguments:
        resmatch_jax.connect_hosts()
    for name in ("artifacts.inputs", "superres.prediction.progress"):
        logging.getLogger(f"resmatch_jax.{name}").setLevel(logging.INFO)
    try:
        summary = resmatch_jax.predict(previews=previews, **arguments)
    except BatchPredictionError as error:
        raise UserError(error.brief_message) from error
    sentences = [f"Wrote {len(summary.written)} files to {arguments['out']}."]
    if summary.skipped:
        sentences.append(f"{len(summary.skipped)} were there already.")
    if summary.removed:
        sentences.append(f"Removed {len(summary.removed)} stale result(s).")
    if summary.previews:
        sentences.append(f"For a preview, open {summary.previews[0]}.")
    print(*sentences)


def _add_train_arguments(parser: ArgumentParser) -> None:
    add_out_argument(parser, "the run directory; the same command resumes it")
    _add_pair_arguments(parser, required=False)
    parser.add_argument(
        "--data", metavar="SOURCE", help="a directory with target/ and input/, a paper subset, or tfds:NAME"
    )
    parser.add_argument("--config", metavar="NAME|FILE", help="fast (the default), paper, or a YAML file")
    parser.add_argument("--init", metavar="MODEL", help="start from this model's weights, such as general-2x")
    parser.add_argument("--sampler-only", action="store_true", help="improve --init's samples; keep its mean and σ")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, metavar="M", help="train for M minutes (default 10)")
    budget.add_argument("--steps", type=int, metavar="N", help="train for N steps")
    add_seed_argument(parser)
    _add_image_arguments(parser, "the inputs' (without --input, the targets')")


def _run_train(**arguments: Any) -> None:
    from resmatch_jax.runtime.distributed import connect_hosts, is_main_process

    connect_hosts()
    resmatch_jax.train(**arguments)
    if is_main_process():
        print(f"Trained. Use it with: resmatch predict IMAGE --out DIR --model {arguments['out']}")


def _add_calibrate_arguments(parser: ArgumentParser) -> None:
    _add_pair_arguments(parser, required=True)
    _add_model_arguments(parser, required=True)
    parser.add_argument("--out", metavar="DIR", help="save a calibrated copy here, and leave the model unchanged")
    parser.add_argument("--crops", type=int, metavar="N", help="use at most N crops")


def _run_calibrate(**arguments: Any) -> None:
    calibration = resmatch_jax.calibrate(**arguments).description.calibration
    assert calibration is not None
    print(f"Calibrated: RMSE = {calibration.slope:.3f} RMV {calibration.intercept:+.4f}, in normalized units.")


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    _add_pair_arguments(parser, required=False)
    parser.add_argument("--prediction", nargs="+", metavar="DIR", help="score these images from another method")
    parser.add_argument("--data", metavar="DIR", help="instead of pairs: a subset of the paper's data, or a split")
    add_out_argument(parser)
    _add_model_arguments(parser, allow_multiple=True)
    parser.add_argument("--samples", type=int, metavar="N", help="samples per plane, for their dispersion (default 4)")
    parser.add_argument(
        "--metrics", choices=["basic", "paper"], help="paper adds LPIPS and FID, which download weights"
    )
    add_backbone_arguments(parser)
    parser.add_argument("--fid-backbone", metavar="NAME", help="inception-2015 (the paper's) or inception-torchvision")
    parser.add_argument("--fid-reference", metavar="DIR", help="the training targets that FID compares with")


def _run_evaluate(model: Sequence[str | None] = (None,), steps: Sequence[int] = (), **arguments: Any) -> None:
    from resmatch_jax.superres.scoring.report import format_summary

    if len(model) > 1 or len(steps) > 1:
        if "prediction" in arguments:
            raise UserError(
                "--prediction is compared with one --model and one --steps value. Pass at most one of each."
            )
        for row in resmatch_jax.compare_models(model, steps=steps, **arguments):
            print(f"{row['label']}: PSNR {row['psnr']:.2f} dB")
        print(f"Open {arguments['out']}/report.html.")
        return
    metrics = resmatch_jax.evaluate(model[0], steps=next(iter(steps), None), **arguments)
    print(format_summary(metrics), f"Open {arguments['out']}/report.html.")


def _add_simulate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("targets", nargs="+", metavar="TARGET", help="sharp images, or directories of them")
    add_out_argument(parser)
    parser.add_argument("--config", metavar="NAME|FILE", help="take the microscope from this config")
    parser.add_argument("--scale", type=int, metavar="N", help="target pixels per input pixel, 1 to 4 (default 2)")
    parser.add_argument("--psf-fwhm", type=float, nargs="+", metavar="UM", help="the PSF's FWHM (default 0.194)")
    parser.add_argument("--photons", type=float, nargs="+", metavar="N", help="mean photons per pixel (default 10)")
    parser.add_argument("--read-noise", type=float, nargs="+", metavar="N", help="in photons (default 1.5)")
    parser.add_argument("--overwrite", action="store_true", help=_OVERWRITE_HELP)
    add_seed_argument(parser)
    _add_image_arguments(parser, "the targets'")


def _run_simulate(**arguments: Any) -> None:
    print(f"{len(resmatch_jax.simulate(**arguments))} simulated inputs are in {arguments['out']}.")


COMMANDS = [
    Command("demo", "Restore a simulated specimen, with no data and no network.", _add_demo_arguments, _run_demo),
    Command("predict", "Super-resolve images, with their uncertainty.", _add_predict_arguments, _run_predict),
    Command(
        "train",
        "Train on your pairs, or on targets alone.",
        _add_train_arguments,
        _run_train,
        accepts_overrides=True,
        reuses_memory=True,
    ),
    Command("calibrate", "Fit a model's uncertainty to held-out pairs.", _add_calibrate_arguments, _run_calibrate),
    Command("evaluate", "Score a model on pairs, and write a report.", _add_evaluate_arguments, _run_evaluate),
    Command(
        "simulate",
        "Make noisy widefield inputs from targets.",
        _add_simulate_arguments,
        _run_simulate,
        accepts_overrides=True,
    ),
]
