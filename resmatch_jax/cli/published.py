"""The commands `download` and `import`, for the files that the ResMatching authors published."""

import shlex
from argparse import ArgumentParser
from typing import Any

import resmatch_jax
from resmatch_jax.cli.command import Command, add_out_argument
from resmatch_jax.published.subsets import SUBSETS

_SUBSET_NAMES = ", ".join(SUBSETS)


def _add_download_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("subset", metavar="SUBSET", help=_SUBSET_NAMES)
    add_out_argument(parser, "the directory for SUBSET/, SUBSET_best_model.pth and SUBSET_results/")
    parser.add_argument(
        "--only",
        choices=["data", "weights", "results"],
        help="download one item (default: data and weights); results are the authors' posterior samples",
    )
    parser.add_argument("--mirror", metavar="URL", help="download from this copy of the authors' server")


def _run_download(**arguments: Any) -> None:
    paths, subset = resmatch_jax.download(**arguments), arguments["subset"]
    if paths.data:
        print(f"The data are in {paths.data}.")
    if paths.weights:
        weights = shlex.quote(str(paths.weights))
        print(f"Import the weights with: resmatch import {weights} --subset {subset} --out MODEL")
    if paths.results:
        flags = ["--prediction", f"{paths.results}/test_result_samples", "--data", f"{paths.results.parent}/{subset}"]
        print(f"With the data downloaded, score the results with: resmatch evaluate {shlex.join(flags)} --out REPORT")


def _add_import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("weights", metavar="WEIGHTS.pth", help="a checkpoint of the authors' PyTorch code")
    parser.add_argument("--subset", required=True, metavar="SUBSET", help=f"the training subset: {_SUBSET_NAMES}")
    add_out_argument(parser, "the directory for the model")


def _run_import(**arguments: Any) -> None:
    resmatch_jax.import_weights(**arguments)
    print(f"Imported. Use it with: resmatch predict IMAGE --out DIR --model {shlex.quote(arguments['out'])}")


COMMANDS = [
    Command("download", "Download the ResMatching paper's files.", _add_download_arguments, _run_download),
    Command("import", "Convert the authors' PyTorch weights to a model.", _add_import_arguments, _run_import),
]
