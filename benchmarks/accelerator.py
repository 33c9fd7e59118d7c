"""The accelerator check: agreement with the CPU, speed beside PyTorch, and one run of every command.

It needs no data and no network. Each part runs in its own process, so an error, a crash or a timeout does not stop the
others, and JAX and PyTorch never share the GPU's memory. `--tiny` tests the script itself on a CPU.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The functions of `benchmarks.accelerator_parts`. The first two write the inputs of the commands.
MEASUREMENTS = (
    "write_images",
    "write_checkpoint",
    "describe_devices",
    "compare_with_cpu",
    "compare_precisions",
    "time_fast",
    "time_paper",
    "time_torch_eager",
    "time_torch_compiled",
)
_PAIR = "--input input.tif --target target.tif"
# Every command except `download`, which needs the network and uses no device.
COMMANDS = {
    "demo": "",
    "predict": "input.tif --samples 2",
    "simulate": "target.tif",
    "train": f"{_PAIR} --config train.yaml",
    "calibrate": f"{_PAIR} --model general-2x --crops 2",
    "evaluate": _PAIR,
    "sweep": "sweep.yaml",
    "psf": "stack.tif --config isotropic.yaml",
    "isotropic": "stack.tif --config isotropic.yaml",
    "export": "",
    "import": "weights.pth --subset ccp",
}
_LOG_TAIL_LINE_COUNT = 20


def list_parts(tiny: bool) -> dict[str, list[str]]:
    """Return the arguments of the Python interpreter for each part."""
    size = "tiny" if tiny else "full"
    return {name: ["-m", "benchmarks.accelerator_parts", name, size] for name in MEASUREMENTS} | {
        name: ["-m", "resmatch_jax", name, *shlex.split(options), "--out", name] for name, options in COMMANDS.items()
    }


def create_environment(directory: Path) -> dict[str, str]:
    """Return an environment with one GPU, an empty compilation cache, and no downloads or cluster detection."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(Path(__file__).resolve().parents[1]), os.getenv("PYTHONPATH")])
        ),
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "RESMATCH_CACHE": str(directory / "cache"),
        "RESMATCH_BACKBONES": str(directory),
        "RESMATCH_DISTRIBUTED": "0",
        "HF_HUB_OFFLINE": "1",
    }


def run_part(name: str, arguments: list[str], directory: Path, timeout_seconds: float) -> dict[str, Any]:
    """Return a part's `status`, `process_seconds`, the figures that it wrote and, if it failed, the end of its log."""
    log_path, figures_path, start = directory / f"{name}.log", directory / f"{name}.json", time.perf_counter()
    with log_path.open("wb") as log:
        try:
            exit_status = subprocess.run(
                [sys.executable, *arguments],
                cwd=directory,
                env=create_environment(directory),
                stdout=log,
                stderr=log,
                timeout=timeout_seconds,
            ).returncode
            status = f"exit status {exit_status}" if exit_status else "ok"
        except subprocess.TimeoutExpired:
            status = f"timeout after {timeout_seconds:g} s"
    result: dict[str, Any] = {"status": status, "process_seconds": round(time.perf_counter() - start, 1)}
    if status != "ok":
        return result | {"log": log_path.read_text("utf-8", "replace").splitlines()[-_LOG_TAIL_LINE_COUNT:]}
    return result | (json.loads(figures_path.read_text("utf-8")) if figures_path.exists() else {})


def compute_speedups(results: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Return PyTorch's times divided by those of `paper`, for the parts that succeeded."""
    paper = results.get("time_paper", {})
    return {
        f"{work} {clock} over {name}": round(results[name][work]["device_seconds"] / paper[work][clock], 2)
        for name in ("time_torch_eager", "time_torch_compiled")
        for work in ("sample", "training_step")
        if work in paper and work in results.get(name, {})
        for clock in ("device_seconds", "call_seconds")
    }


def run_parts(parts: Mapping[str, list[str]], timeout_seconds: float, report_path: Path | None) -> list[str]:
    """Run and print every part, update the report after each, and return the names of those that failed."""
    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, arguments in parts.items():
            result = results[name] = run_part(name, arguments, Path(directory), timeout_seconds)
            figures = {key: value for key, value in result.items() if key != "log"}
            print(f"{name}: {json.dumps(figures)}", *result.get("log", ()), sep="\n    ", flush=True)
            if report_path:
                report_path.parent.mkdir(parents=True, exist_ok=True)
                report_path.write_text(json.dumps(results | {"speedups": compute_speedups(results)}, indent=2))
    print(f"speedups: {json.dumps(compute_speedups(results))}")
    return [name for name, result in results.items() if result["status"] != "ok"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes, whose times are meaningless")
    parser.add_argument("--parts", nargs="+", choices=list_parts(False), metavar="PART", help="run only these")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="of each part")
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write the results as JSON")
    options = parser.parse_args()
    selected = set(options.parts or list_parts(False))
    selected |= {"write_images"} if selected & COMMANDS.keys() else set()
    selected |= {"write_checkpoint"} if "import" in selected else set()
    parts = {name: arguments for name, arguments in list_parts(options.tiny).items() if name in selected}
    if failed := run_parts(parts, options.timeout, options.report):
        raise SystemExit(f"{len(failed)} of {len(parts)} parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
