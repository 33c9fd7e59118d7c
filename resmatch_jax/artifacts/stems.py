"""The stems that outputs take from their inputs."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from resmatch_jax.data.files import get_stem
from resmatch_jax.storage.paths import PathLike, as_path, casefold_name, get_absolute_path

_MAX_SERIES_NAME_LENGTH = 48


def make_unique_stems(paths: Sequence[PathLike]) -> list[str]:
    """Choose the output stem of each input file.

    Files with equal stems get their directory's name as a prefix, their format as a suffix, both, or finally a digest
    of their path.

    Args:
        paths: all input files. Their order does not affect the stems.

    Returns:
        One stem per path. They are distinct even on a case-insensitive file system.
    """
    candidates = {path: _list_candidate_stems(as_path(path)) for path in map(get_absolute_path, paths)}
    stems = {path: options[0] for path, options in candidates.items()}
    counts = Counter(map(casefold_name, stems.values()))
    # cells_s1.tif would collide with the first series of cells.lif.
    series_stems = {stem for stem in counts if (match := re.fullmatch(r"(.*)_s[0-9]+", stem)) and match[1] in counts}
    used_stems = {stem for stem, count in counts.items() if count == 1} - series_stems
    for colliding_stem in sorted(counts.keys() - used_stems):
        group = [path for path, options in candidates.items() if casefold_name(options[0]) == colliding_stem]
        for group_stems in zip(*(candidates[path] for path in group), strict=True):
            keys = set(map(casefold_name, group_stems))
            if len(keys) == len(group) and not keys & (used_stems | series_stems):
                break
        stems.update(zip(group, group_stems, strict=True))
        used_stems |= keys
    return [stems[get_absolute_path(path)] for path in paths]


def make_series_stems(file_stem: str, names: Sequence[str | None], file_stems: Collection[str]) -> list[str]:
    """Choose the output stems for a file with several series.

    Args:
        file_stem: the file's stem from `make_unique_stems`.
        names: the well, scene or position name of each series, or None.
        file_stems: `casefold_name` of every input file's stem.

    Returns:
        For series N, `STEM_NAME` if that is unambiguous, else `STEM_sN_NAME`, or `STEM_sN` if it has no name.
    """
    labels = [_make_series_label(name or "", file_stem) for name in names]
    label_counts = Counter(map(casefold_name, labels))
    stems = []
    for number, label in enumerate(labels, 1):
        tokens = label.split("_")
        prefixes = ("_".join([file_stem, *tokens[:count]]) for count in range(1, len(tokens) + 1))
        is_ambiguous = (
            label_counts[casefold_name(label)] > 1
            or re.fullmatch(r"s[0-9]+", tokens[0], re.IGNORECASE)
            or any(casefold_name(prefix) in file_stems for prefix in prefixes)
        )
        stems.append("_".join(filter(None, [file_stem, f"s{number}" if is_ambiguous or not label else "", label])))
    return stems


def _make_series_label(name: str, file_stem: str) -> str:
    """Convert a series name to part of a file name. Names such as "cells.czi #2" add nothing, and give no label."""
    name = re.sub(rf"^{re.escape(file_stem)}(\.\w+)*(?![^\W_])", "", name)
    label = re.sub(r"[^\w-]+", "_", name)[-_MAX_SERIES_NAME_LENGTH:].strip("_")
    return "" if label.isdecimal() else label


def _list_candidate_stems(path: Path) -> list[str]:
    stem, directory = get_stem(path), path.parent.name
    extension = path.name.removeprefix(stem).replace(".", "_")
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
    return [stem, f"{directory}_{stem}", f"{stem}{extension}", f"{directory}_{stem}{extension}", f"{stem}_{digest}"]
