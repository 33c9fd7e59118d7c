"""Time and peak memory of every feature, as a command and in Python, at the typical size and at ten times that."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Table, format_significant_digits

# Every input is simulated. It is made in another process, since a child's peak memory starts from its parent's.
PREPARE = """
import numpy as np, torch, resmatch_jax as r
from benchmarks.peer import build_torch_network
from resmatch_jax.optics.phantoms import generate_phantom_2d
torch.save(build_torch_network().state_dict(), "weights.pth")
phantom, (stack, _) = 1000 * generate_phantom_2d(1004, seed=7), r.simulate_stack((32, 192, 192), seed=7)
for size, side, width in (("typical", 1004, 192), ("large", 3176, 608)):
    r.write_image(f"{size}/target.tif", target := np.pad(phantom, (0, side - 1004), "reflect"), "YX", {})
    r.write_image(f"{size}/input.tif", r.simulate(target), "YX", {})
    planes = np.pad(stack.read(), [(0, 0), (0, width - 192), (0, width - 192)], "reflect")
    r.write_image(f"{size}/stack.tif", planes, "ZYX", stack.voxel_size)
"""
# A command's handler is a thin call of its Python function, so its second run in a process times that function.
RUN_TWICE = """
import sys, time
from resmatch_jax.cli import main
main([*sys.argv[1:], "--out", "out-warm"])
print("warm", time.time())
main([*sys.argv[1:], "--out", "out-again"])
print("again", time.time())
"""
PAIR = "--input input.tif --target target.tif"
FEATURES = {
    "predict": "predict input.tif",
    "predict --samples 50": "predict input.tif --samples 50",
    "simulate": "simulate target.tif",
    "calibrate": f"calibrate --model general-2x {PAIR}",
    "evaluate": f"evaluate {PAIR}",
    "train --steps 20": f"train {PAIR} --steps 20 --validations 1",
    "psf --sfe-steps 20": "psf stack.tif --sfe-steps 20",
    "isotropic --steps 20": "isotropic stack.tif --steps 20 --megavoxels 2",
    "import": "import ../weights.pth --subset ccp",
    "demo": "demo",
}
FIXED_SIZE_FEATURES = ("import", "demo")


def _run_python(arguments: list[str], directory: Path, cache: Path) -> tuple[float, list[str], float]:
    """Return the start time, the lines of standard output and the peak memory in GB."""
    environment = os.environ | {"RESMATCH_CACHE": str(cache), "PYTHONPATH": str(Path(__file__).parents[1])}
    start = time.time()
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=directory, env=environment, stdout=subprocess.PIPE
    ) as process:
        lines = process.stdout.read().decode().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return start, lines, usage.ru_maxrss * 1024 / 1e9


def _measure_command(argv: list[str], inputs: Path) -> list[str]:
    with tempfile.TemporaryDirectory(dir=inputs.parent) as temporary_directory:
        directory = Path(temporary_directory)
        for path in inputs.iterdir():
            (directory / path.name).symlink_to(path)
        start, _, memory = _run_python(
            ["-m", "resmatch_jax", *argv, "--out", "out-cold"], directory, directory / "cache"
        )
        cold = time.time() - start
        start, lines, _ = _run_python(["-c", RUN_TWICE, *argv], directory, directory / "cache")
    warm, again = (float(line.split()[1]) for line in lines if line.startswith(("warm ", "again ")))
    return [", ".join(format_significant_digits(x, 2) for x in (cold, warm - start, again - warm)), f"{memory:.1f}"]


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    rows = [["", "typical size: cold, warm, again (s)", "peak GB", "ten times: cold, warm, again (s)", "peak GB"]]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        _run_python(["-c", PREPARE], directory, directory / "cache")
        for name, command in FEATURES.items():
            typical = _measure_command(command.split(), directory / "typical")
            large = ["", ""] if name in FIXED_SIZE_FEATURES else _measure_command(command.split(), directory / "large")
            rows.append([f"`{name}`", *typical, *large])
            print(*rows[-1], file=sys.stderr, flush=True)
    yield rows
