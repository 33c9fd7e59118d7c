"""Conversion of the lengths, durations and colors in file headers to the units of `ImageMetadata`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

MICROMETERS_PER_INCH = 25400.0

_MICROMETERS_PER_UNIT = {
    **dict.fromkeys(["pm", "picometer", "picometre"], 1e-6),
    **dict.fromkeys(["å", "angstrom"], 1e-4),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-3),
    **dict.fromkeys(["um", "µm", "μm", r"\u00b5m", r"\u03bcm", "micron", "micrometer", "micrometre"], 1.0),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e3),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 1e4),
    **dict.fromkeys(["in", "inch"], MICROMETERS_PER_INCH),
    **dict.fromkeys(["m", "meter", "metre"], 1e6),
}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(["ns", "nanosecond"], 1e-9),
    **dict.fromkeys(["us", "µs", "μs", "microsecond"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["min", "minute"], 60.0),
    **dict.fromkeys(["h", "hr", "hour"], 3600.0),
    **dict.fromkeys(["d", "day"], 86400.0),
}


def convert_to_micrometers(value: Any, unit: str | None) -> float:
    """Return the length `value` in µm, or NaN if it is missing or `unit` is not a unit of length."""
    return _convert_unit(value, unit, _MICROMETERS_PER_UNIT)


def convert_to_seconds(value: Any, unit: str | None) -> float:
    """Return the duration `value` in seconds, or NaN if it is missing or `unit` is not a unit of time."""
    return _convert_unit(value, unit, _SECONDS_PER_UNIT)


def format_color(components: Iterable[int]) -> str:
    """Return RRGGBB for 8-bit red, green and blue `components`. A fourth component is ignored."""
    return bytes(map(int, components))[:3].hex().upper()


def _convert_unit(value: Any, unit: str | None, factors: Mapping[str, float]) -> float:
    name = str(unit).strip().lower()
    try:
        return float(value) * (factors.get(name) or factors[name.removesuffix("s")])
    except (KeyError, TypeError, ValueError):
        return math.nan
