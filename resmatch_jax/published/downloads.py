"""Download the authors' data, weights and result stacks."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from resmatch_jax.errors import UserError
from resmatch_jax.published.subsets import get_subset
from resmatch_jax.published.two_plane import SPLIT_BY_DIRECTORY
from resmatch_jax.storage.atomic import wrap_write_errors
from resmatch_jax.storage.download import download_file
from resmatch_jax.storage.paths import PathLike, as_path, is_remote

SERVER_URL = "https://download.fht.org/jug/resmatching"
ZENODO_URL = "https://zenodo.org/records/21876266/files"
ZENODO_RESULTS_URL = "https://zenodo.org/records/21721986/files"
_RESULT_DIRECTORIES = ("test_result_samples", "val_result_samples")
_UNKNOWN_CHECKSUM = ""  # the authors publish none for the results, so only the archive's CRCs are verified


@dataclass(frozen=True)
class Download:
    """The paths of a download, or None for what was not requested. It unpacks as `data, weights`."""

    data: Path | None = None
    weights: Path | None = None
    results: Path | None = None

    def __iter__(self) -> Iterator[Path | None]:
        return iter((self.data, self.weights))


def download(
    subset: str, out: PathLike, *, only: Literal["data", "weights", "results"] | None = None, mirror: str | None = None
) -> Download:
    """Download the files of one of the paper's subsets, except those that exist in `out`.

    Args:
        subset: ccp, er, factin, mt or mt_noisy.
        out: a local directory, which receives SUBSET/, SUBSET_best_model.pth and SUBSET_results/.
        only: the one item to download. By default the data and the weights are downloaded. `"results"` selects the
            authors' posterior samples of the test and validation images.
        mirror: the URL of a copy of the authors' server, by default $RESMATCH_MIRROR. No other server is then used.

    Returns:
        The paths of the requested items.
    """
    checksums, directory = get_subset(subset), as_path(out)
    if only not in (None, "data", "weights", "results"):
        raise UserError(f"--only must be data, weights or results, got {only!r}.")
    if is_remote(out):
        raise UserError(f"--out {out} is not a local path. Download to a local directory, and copy it.")
    mirror = mirror or os.environ.get("RESMATCH_MIRROR")

    def get_urls(server_path: str, filename: str) -> list[str]:
        if mirror:
            return [f"{mirror.rstrip('/')}/{server_path}"]
        if only == "results":
            return [f"{ZENODO_RESULTS_URL}/{filename}"]
        return [f"{SERVER_URL}/{server_path}", f"{ZENODO_URL}/{filename}"]

    data = weights = results = None
    if only in (None, "data"):
        data, filename = directory / subset, f"{subset}.zip"
        urls = get_urls(f"data/{filename}", filename)
        _download_directory(urls, directory / filename, checksums.data_sha256, subset, data, SPLIT_BY_DIRECTORY)
    if only in (None, "weights"):
        filename = f"{subset}_best_model.pth"
        urls = get_urls(f"checkpoints/{subset}/best_model.pth", filename)
        weights = download_file(urls, directory / filename, checksums.weights_sha256)
    if only == "results":
        results = directory / f"{subset}_results"
        filename = f"{subset.replace('mt_noisy', 'mtNoisy')}_test_val_result_samples.zip"
        urls = get_urls(f"results/{filename}", filename)
        _download_directory(urls, directory / filename, _UNKNOWN_CHECKSUM, "", results, _RESULT_DIRECTORIES)
    return Download(data, weights, results)


def _download_directory(
    urls: Sequence[str], archive: Path, checksum: str, root: str, directory: Path, expected_names: Collection[str]
) -> None:
    """Extract the subdirectory `root` of `archive` as `directory`, which appears only when it is complete."""
    if directory.exists():
        if missing := _find_missing_directory(directory, expected_names):
            raise UserError(f"{directory} exists, but has no {missing}/. Move it away, or pass another --out.")
        return
    is_user_supplied = archive.exists()
    download_file(urls, archive, checksum)
    with wrap_write_errors(directory), tempfile.TemporaryDirectory(prefix=".extract-", dir=archive.parent) as staging:
        extracted = Path(staging, "content", root)
        try:
            with zipfile.ZipFile(archive) as members:
                members.extractall(Path(staging, "content"))
            if missing := _find_missing_directory(extracted, expected_names):
                raise zipfile.BadZipFile(f"it has no {missing}/")
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise UserError(f"{archive} is not the authors' archive ({error}). Delete it, and try again.") from error
        extracted.rename(directory)
    if not is_user_supplied:
        archive.unlink(missing_ok=True)


def _find_missing_directory(parent: Path, expected_names: Collection[str]) -> str | None:
    return next((name for name in expected_names if not (parent / name).is_dir()), None)
