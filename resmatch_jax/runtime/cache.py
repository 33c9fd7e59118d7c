"""Location of the per-user cache."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `$RESMATCH_CACHE`, or else the platform's cache directory for this package."""
    return Path(os.environ.get("RESMATCH_CACHE") or platformdirs.user_cache_dir("resmatch"))
