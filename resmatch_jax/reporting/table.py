"""CSV tables."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any


def format_value(value: Any) -> str:
    """Format a scalar or a list for display. Floats keep 7 significant digits."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _format_cell(value: Any) -> str:
    """Prefix text that a spreadsheet would evaluate as a formula with a quote. None becomes an empty cell."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return "" if value is None else format_value(value)


def encode_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Return `rows` as UTF-8 CSV, with one column for every key that occurs in any row."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _format_cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode(errors="replace")
