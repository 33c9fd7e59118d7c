"""Upgrades of stored metadata to the current format version. `docs/architecture.md` lists the versions."""

from collections.abc import Collection
from typing import Any

FORMAT_VERSION = 3

# The input means of the authors' five subsets. Before version 3, they were all that identified imported weights.
_IMPORTED_INPUT_MEANS = (102.429474, 101.77709, 112.05498, 110.81242, 110.81217)


def migrate_model_metadata(stored: dict[str, Any], parameter_names: Collection[str]) -> dict[str, Any]:
    """Return the contents of a `model.json` of any version in the current format.

    Args:
        stored: The parsed file.
        parameter_names: The top-level keys of the model's weights.
    """
    if stored["format_version"] >= 3 or stored["kind"] != "superres":
        return stored
    network, units = stored["network"], stored.get("units")
    if network["name"] == "fast":
        network = network | {"revision": 2 if "guide" in parameter_names else 1}
    is_imported = units is not None and units["input"]["offset"] in _IMPORTED_INPUT_MEANS
    return stored | {"format_version": 3, "network": network, "is_imported": is_imported}
