"""The inputs of a batch command, with the stems of their outputs."""

import hashlib
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from resmatch_jax.artifacts.provenance import is_own_provenance, read_output_provenance
from resmatch_jax.artifacts.stems import make_unique_stems
from resmatch_jax.data.files import Source, as_list, find_images, get_stem, open_images
from resmatch_jax.data.image import Image
from resmatch_jax.errors import UserError
from resmatch_jax.storage.paths import as_path, get_absolute_path, get_canonical_path

logger = logging.getLogger(__name__)


class InputEntry(NamedTuple):
    """One file or array, with a `stem` that no other input of the command has."""

    source: Source
    stem: str

    def open_series(self, axes: str | None, pixel_size: float | None) -> Iterator[tuple[str, Image]]:
        """Yield (stem, image) for each series. The stem ends in `_sN` if there are several."""
        file_stem = get_stem(self.source) if isinstance(self.source, str | os.PathLike) else None
        for image in open_images(self.source, axes=axes, pixel_size=pixel_size):
            suffix = re.search(r"_s\d+$", image.name.removeprefix(file_stem)) if file_stem else None
            yield self.stem + (suffix[0] if suffix else ""), image


def list_inputs(sources: Source | Sequence[Source], result_keys: Collection[str] = ("model",)) -> list[InputEntry]:
    """Expand a command's inputs, omitting earlier results among them.

    Args:
        sources: files, directories and arrays.
        result_keys: the provenance keys that identify a result. Results are used as inputs only if there is no other
            input, and they are passed as files.

    Returns:
        The files in the order of `sources`, followed by the arrays.

    Raises:
        UserError: if a path does not exist, or no input remains.
    """
    paths = [source for source in as_list(sources) if isinstance(source, str | os.PathLike)]
    arrays = [source for source in as_list(sources) if not isinstance(source, str | os.PathLike)]
    all_files = find_images(paths) if paths or not arrays else []
    files = [file for file in all_files if not _is_result(file, result_keys)]
    if not files and not arrays:
        named_paths = set(map(get_absolute_path, paths))
        files = [file for file in all_files if get_absolute_path(file) in named_paths]
        if not files:
            raise UserError(
                f"{as_path(paths[0])} contains only results of resmatch, such as {all_files[0].name}. "
                "Pass the original images, or pass a result by its file name to use it as an input."
            )
    if skipped_count := len(all_files) - len(files):
        logger.info(f"Ignoring {skipped_count} earlier result(s) among the inputs.")
    names = [Path(f"image{'' if len(arrays) == 1 else f'_{n}'}.tif") for n in range(1, len(arrays) + 1)]
    return [InputEntry(*entry) for entry in zip([*files, *arrays], make_unique_stems([*files, *names]), strict=True)]


def get_canonical_input_paths(entries: Sequence[InputEntry]) -> set[str]:
    """Return the canonical paths of the files among `entries`."""
    return {get_canonical_path(entry.source) for entry in entries if isinstance(entry.source, os.PathLike)}


def compute_metadata_digest(image: Image) -> str:
    """Return a digest of `image.metadata`, for the provenance of outputs that inherit it."""
    values = {name: value for name, value in msgspec.to_builtins(image.metadata).items() if value}
    return hashlib.sha256(repr(sorted(values.items())).encode()).hexdigest()[:16]


def _is_result(path: Path, result_keys: Collection[str]) -> bool:
    provenance = read_output_provenance(path)
    return is_own_provenance(provenance) and any(key in provenance for key in result_keys)
