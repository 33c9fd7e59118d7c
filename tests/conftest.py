import contextlib
import os
import sys
from pathlib import Path

import pytest
from etils import epath
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

# Imported before absl: its import closes all log handlers, and with absl's the captured stderr.
with contextlib.suppress(ImportError):  # the notebook tests start without the project's dependencies
    import submitit  # noqa: F401

# Set before JAX is imported, here and in child processes: no probing for accelerators or clouds, and no use of the
# user's cache.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
# The tests spend more time in compilation than in computation.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("RESMATCH_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "resmatch"))


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of real micrographs, which is not part of the repository."""
    directory = os.environ.get("RESMATCH_DATA")
    if not directory:
        pytest.skip("RESMATCH_DATA is not set")
    return Path(directory)


@pytest.fixture(autouse=True)
def _restore_main_module(monkeypatch):
    """IPython replaces `__main__` with a module from which multiprocessing cannot start processes in later tests."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


class FakeBucketFileSystem(MemoryFileSystem):
    """An in-memory replacement for gcsfs."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def glob(self, path):
        return [match.lstrip("/") for match in super().glob(path)]


@pytest.fixture
def bucket(monkeypatch):
    """Route gs:// paths to memory. orbax and TensorBoard bypass it, so do not train on such a path."""
    file_system = FakeBucketFileSystem()
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: file_system)
    path = epath.Path("gs://in-memory")
    assert path._backend.fs(str(path)) is file_system, "no test may access a real bucket"
    return file_system
