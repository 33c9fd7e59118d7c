"""Measures the figures of docs/benchmarks.md, and rewrites its tables. Keep the machine quiet meanwhile."""

import importlib
import re
from pathlib import Path

import resmatch_jax
from benchmarks.common import build_argument_parser, format_markdown_table

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
# `commands` comes first, while this process is small: a child's peak memory starts from its parent's.
SECTIONS = [
    "commands",
    "speed",
    "general_simulated",
    "general_real",
    "local_independence",
    "real_inputs",
    "published",
    "simulated_inputs",
    "short_training",
]


def main() -> None:
    parser = build_argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument(
        "--model", help="score this model on validation data instead of a shipped one, and only print the tables"
    )
    arguments = parser.parse_args()
    resmatch_jax.reuse_freed_memory()
    for section in (section for section in SECTIONS if section in arguments.only):
        text = "\n\n".join(
            map(format_markdown_table, importlib.import_module(f"benchmarks.{section}").generate_tables(arguments))
        )
        print(f"{text}\n", flush=True)
        if arguments.model is None:
            before, _, after = re.split(rf"<!-- /?{section} -->", PAGE.read_text("utf-8"))
            PAGE.write_text(f"{before}<!-- {section} -->\n{text}\n<!-- /{section} -->{after}", "utf-8")


if __name__ == "__main__":
    main()
