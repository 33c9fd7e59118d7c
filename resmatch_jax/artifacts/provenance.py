"""Storage of the provenance of outputs of any format.

TIFF, OME-Zarr and PNG files contain their provenance. Any other file has a hidden sidecar that maps the digest of its
content to its provenance, so a file that the user has edited has none.
"""

import hashlib
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from resmatch_jax import __version__
from resmatch_jax.data.image import wrap_read_errors
from resmatch_jax.data.readers import READERS
from resmatch_jax.data.writers import normalize_provenance, read_provenance
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import write_bytes, write_json
from resmatch_jax.storage.paths import get_suffix, remove_path

Provenance = Mapping[str, Any]

_SOFTWARE_NAME = "resmatch-jax"
# Version 0.6 wrote the results of `isotropic` and the inputs of `demo` with these keys and no "software" key.
_UNSIGNED_KEYS = ({"stack", "measured_psf"}, {"specimen"})
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


def sign_provenance(provenance: Provenance) -> dict[str, Any]:
    """Return `provenance` with the "software" key that marks an output of this package."""
    return {"software": f"{_SOFTWARE_NAME} {__version__}", **provenance}


def is_own_provenance(provenance: Provenance) -> bool:
    """Return whether a command of this package wrote `provenance`, as opposed to a user's call of `write_image`."""
    is_signed = str(provenance.get("software")).startswith(f"{_SOFTWARE_NAME} ")
    return is_signed or any(provenance.keys() >= keys for keys in _UNSIGNED_KEYS)


def read_output_provenance(path: Path) -> dict[str, Any]:
    """Return the provenance of the file `path`, which is empty if the file is missing, corrupt or has none."""
    reader_name = READERS.get(get_suffix(path))
    if reader_name in ("tiff", "zarr"):
        return read_provenance(path) or {}
    with suppress(UserError), wrap_read_errors(path):
        if reader_name == "png":
            from PIL.PngImagePlugin import PngImageFile

            with path.open("rb") as file, PngImageFile(file) as image:
                return dict(json.loads(image.info.get(_SOFTWARE_NAME, "{}")))
        return dict(json.loads(_get_sidecar_path(path).read_bytes()).get(_compute_digest(path.read_bytes()), {}))
    return {}


def write_with_provenance(path: Path, content: bytes, provenance: Provenance) -> None:
    """Write `content`, which is not TIFF or Zarr, to `path` atomically, and store `provenance` with it."""
    provenance = normalize_provenance(provenance)
    if get_suffix(path) == ".png":
        from PIL.PngImagePlugin import putchunk

        putchunk(chunk := io.BytesIO(), b"tEXt", f"{_SOFTWARE_NAME}\0{json.dumps(provenance)}".encode())
        content = content[:_PNG_HEADER_BYTES] + chunk.getvalue() + content[_PNG_HEADER_BYTES:]
    else:
        # The entry of the previous content stays valid in case the job is killed between the two writes.
        previous = {_compute_digest(path.read_bytes()): read_output_provenance(path)} if path.exists() else {}
        write_json(_get_sidecar_path(path), previous | {_compute_digest(content): provenance})
    write_bytes(path, content)


def remove_with_provenance(path: Path) -> None:
    """Remove the output `path` and its sidecar."""
    remove_path(path)
    remove_path(_get_sidecar_path(path))


def _get_sidecar_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.provenance")


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
