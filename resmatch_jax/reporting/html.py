"""Self-contained HTML reports of text, tables and figures. All text is escaped."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
from matplotlib.figure import Figure

from resmatch_jax.reporting.figures import encode_png

_TEMPLATE = jinja2.Environment(autoescape=True, trim_blocks=True).from_string("""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>
.report { font: 16px/1.5 system-ui, sans-serif; color: #1c2127; background: #fff }
.report { max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
.report p { max-width: 50rem } .report h2 { margin-top: 2.2rem }
.report img { max-width: 100%; margin-top: 1rem } .report div { overflow-x: auto }
.report table { border-collapse: collapse; font-variant-numeric: tabular-nums }
.report :is(th, td) { padding: .25rem .8rem; border-bottom: 1px solid #d5d9de; text-align: right }
.report :is(th, td):first-child { text-align: left; padding-left: 0 }
</style></head><body><main class="report"><h1>{{ title }}</h1>
{% for section in sections %}
<h2>{{ section.heading }}</h2>
{% if section.text %}<p>{{ section.text }}</p>{% endif %}
{% if section.table %}<div><table>
<tr>{% for column in section.table[0] %}<th>{{ column }}</th>{% endfor %}</tr>
{% for row in section.table %}
<tr>{% for cell in row.values() %}<td>{{ format_cell(cell) }}</td>{% endfor %}</tr>
{% endfor %}</table></div>{% endif %}
{% if section.figure %}<img alt="{{ section.heading }}" src="data:image/png;base64,{{ encode(section.figure) }}">
{% endif %}
{% endfor %}
</main></body></html>
""")


@dataclass(frozen=True)
class Section:
    """A heading, followed by an optional paragraph, table and figure."""

    heading: str
    text: str = ""
    table: Sequence[Mapping[str, Any]] = ()  # one mapping per row, keyed by column heading
    figure: Figure | None = None


def _format_cell(cell: Any) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "–"
    return f"{cell:.4g}" if isinstance(cell, float) else str(cell)


def render_report(title: str, sections: Sequence[Section]) -> bytes:
    """Return one UTF-8 HTML page with `title` and `sections`. Figures are embedded as PNG."""
    page = _TEMPLATE.render(
        title=title,
        sections=sections,
        format_cell=_format_cell,
        encode=lambda figure: base64.b64encode(encode_png(figure)).decode(),
    )
    return page.encode(errors="replace")
