import pickle
import zipfile

import numpy as np
import pytest

from resmatch_jax.errors import UserError
from resmatch_jax.storage.torch_checkpoint import read_state_dict

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("use_zip", [True, False])
def test_reads_both_torch_formats(tmp_path, use_zip):
    shared = torch.randn(4, 6)
    state = {
        "view": shared[1:, ::2].T,
        "full": torch.nn.Parameter(shared),
        "half": shared.half(),
        "n": torch.tensor(3),
    }
    torch.save(state, tmp_path / "state.pth", _use_new_zipfile_serialization=use_zip)
    np.testing.assert_equal(read_state_dict(tmp_path / "state.pth"), {k: v.detach().numpy() for k, v in state.items()})

    (tmp_path / "truncated.pth").write_bytes((tmp_path / "state.pth").read_bytes()[:-30])
    with pytest.raises(UserError, match="truncated"):
        read_state_dict(tmp_path / "truncated.pth")


def test_never_executes_pickled_code(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    torch.save({"weight": FileCreator()}, tmp_path / "use_zip.pth")
    (tmp_path / "plain.pth").write_bytes(pickle.dumps(FileCreator()))
    for name in ("use_zip.pth", "plain.pth"):
        with pytest.raises(UserError, match="was not run"):
            read_state_dict(tmp_path / name)
    assert not (tmp_path / "created").exists()


def test_rejects_tensor_beyond_its_storage(tmp_path):
    torch.save({"weight": torch.ones(100)}, tmp_path / "full.pth")
    with zipfile.ZipFile(tmp_path / "full.pth") as full, zipfile.ZipFile(tmp_path / "short.pth", "w") as short:
        for name in full.namelist():
            short.writestr(name, full.read(name)[: 40 if name.endswith("data/0") else None])
    with pytest.raises(UserError, match="truncated"):
        read_state_dict(tmp_path / "short.pth")
