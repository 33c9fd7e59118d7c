"""Atomic download of one file, with checksum verification."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import wrap_write_errors


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of the file `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download_file(urls: Sequence[str], path: Path, checksum: str) -> Path:
    """Download a file, unless it exists already.

    Args:
        urls: the addresses to try, in order.
        path: the local destination.
        checksum: the file's SHA-256 in hexadecimal, or a prefix of it.

    Returns:
        `path`.

    Raises:
        UserError: if every address fails, or an existing file has another checksum.
    """
    if path.exists():
        if not compute_sha256(path).startswith(checksum):
            raise UserError(f"{path} exists, but its checksum is not the published one. Move or delete it, and retry.")
        return path

    import pooch
    import requests

    def download_and_verify(url: str, temporary_path: str, _: object) -> None:
        pooch.HTTPDownloader(progressbar=True, chunk_size=2**20)(url, temporary_path, None)
        # pooch's verification does not accept a prefix of a checksum.
        if not compute_sha256(Path(temporary_path)).startswith(checksum):
            raise requests.RequestException("the checksum is wrong")

    pooch.get_logger().setLevel("WARNING")
    failures = []
    with wrap_write_errors(path):
        for url in urls:
            try:
                return Path(pooch.retrieve(url, None, path.name, path.parent, downloader=download_and_verify))
            except requests.ConnectionError:
                failures.append(f"{url}: the server cannot be reached")
            except requests.exceptions.ChunkedEncodingError:
                failures.append(f"{url}: the transfer was interrupted")
            except requests.RequestException as error:
                failures.append(f"{url}: {str(error).partition(' for url')[0]}")
    raise UserError(
        f"{path.name} could not be downloaded ({'; '.join(failures)}). Retry, or download it manually to {path}."
    )
