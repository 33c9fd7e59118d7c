"""The command `export`."""

from argparse import ArgumentParser
from typing import Any

import resmatch_jax
from resmatch_jax.cli.command import Command, add_out_argument


def _add_export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", metavar="NAME|DIR", help="a run directory, or the name of a shipped model")
    add_out_argument(parser, "the directory for NAME.onnx and NAME.zip")
    parser.add_argument("--tile-size", type=int, metavar="PIXELS", help="the input's height and width (default 256)")
    parser.add_argument("--psf-fwhm-pixels", type=float, metavar="PIXELS", help="the PSF's width, if known")
    parser.add_argument("--authors", nargs="+", metavar="NAME", help="the model's authors, for the package")
    parser.add_argument("--license", metavar="SPDX", help="the model's license, such as CC-BY-4.0, for the package")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier export; other files are never replaced"
    )


def _run_export(**arguments: Any) -> None:
    files = resmatch_jax.export_model(**arguments)
    print(f"The ONNX graph is {files.graph}, and the BioImage.IO package is {files.package}.")


COMMANDS = [
    Command("export", "Convert a model to ONNX and a BioImage.IO package.", _add_export_arguments, _run_export),
]
