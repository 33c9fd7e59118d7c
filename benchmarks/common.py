"""Timing and formatting utilities of the benchmarks."""

import argparse
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

Table = Sequence[Sequence[object]]  # its first row is the heading


def build_argument_parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, default=os.environ.get("RESMATCH_DATA"), help="the real micrographs")
    return arguments


def measure_min_seconds(call: Callable[[], Any], repeat_count: int = 3) -> float:
    """Return the minimum time of `repeat_count` calls, after one call that compiles."""
    call()
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def print_results(name: str, figures: Mapping[str, Any]) -> None:
    rounded = json.loads(
        json.dumps(figures, default=lambda x: x.tolist()), parse_float=lambda x: float(f"{float(x):.4g}")
    )
    print(f"{name}: {json.dumps(rounded, ensure_ascii=False)}", flush=True)


def format_significant_digits(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):,g}"


def format_markdown_table(table: Table) -> str:
    heading, *rows = (f"| {' | '.join(map(str, row))} |" for row in table)
    return "\n".join([heading, "|---" * len(table[0]) + "|", *rows])
