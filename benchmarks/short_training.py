"""Five minutes of training on simulated microtubule pairs, scored on unseen fields."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import resmatch_jax
from benchmarks.common import Table
from benchmarks.simulated_inputs import TABLE_HEADER, compute_table_row

PHOTONS = 10


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    targets = arguments.data / "biosr-sim/mt"
    with tempfile.TemporaryDirectory() as directory:
        resmatch_jax.simulate(targets / "train", Path(directory, "inputs"), photons=PHOTONS)
        model = resmatch_jax.train(Path(directory, "run"), Path(directory, "inputs"), targets / "train", minutes=5)
    yield [
        TABLE_HEADER,
        compute_table_row(f"mt, {PHOTONS} photons", model, sorted(targets.glob("test/*.tif")), PHOTONS),
    ]
